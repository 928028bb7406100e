// Evaluated in a report by test_layout.py. Each check returns the texts that are at fault.
() => {
  const TOLERANCE = 1; // pixels
  const isWithin = (inner, outer) => inner.left >= outer.left - TOLERANCE && inner.right <= outer.right + TOLERANCE;
  const isOverlapping = (a, b) =>
    Math.min(a.right, b.right) > Math.max(a.left, b.left) + TOLERANCE &&
    Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + 3 * TOLERANCE;

  // A number must be on one line, and within the box of every ancestor.
  function findClippedNumbers() {
    const faults = [], range = new Range(), walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    for (let node; (node = walker.nextNode()); ) {
      if (!node.parentElement.checkVisibility()) continue;
      for (const match of node.data.matchAll(/(?<![\w.])-?\d[\d,.]*(e[-+]\d+)?%?(?!\w)/g)) {
        range.setStart(node, match.index);
        range.setEnd(node, match.index + match[0].length);
        const box = range.getBoundingClientRect();
        let isIntact = new Set([...range.getClientRects()].map((line) => line.top)).size === 1;
        for (let element = node.parentElement; element; element = element.parentElement) {
          isIntact &&= isWithin(box, element.getBoundingClientRect());
        }
        if (!isIntact) faults.push(match[0]);
      }
    }
    return faults;
  }

  // A cell must be under its column's header, or else repeat it.
  function findUnlabelledCells() {
    const isLabelled = (cell) => {
      const header = cell.closest("table").tHead.rows[0].cells[cell.cellIndex];
      if (!header.checkVisibility()) return getComputedStyle(cell, "::before").content !== "none";
      return isWithin(header.getBoundingClientRect(), cell.getBoundingClientRect());
    };
    const cells = [...document.querySelectorAll(".numbers td")];
    return cells.filter((cell) => cell.checkVisibility() && !isLabelled(cell)).map((cell) => `unlabelled ${cell.textContent}`);
  }

  function findFaultsInFrames() {
    const slider = document.getElementById("slider"), root = document.documentElement;
    return (slider ? [1, slider.max] : [0]).flatMap((index) => {
      if (slider) showFrame(+index);
      return [...findClippedNumbers(), ...findUnlabelledCells(), ...(root.scrollWidth > root.clientWidth ? ["page width"] : [])];
    });
  }

  // The texts of an image must be inside it, and must not overlap.
  const findFigureFaults = () => [...document.images].flatMap((image) => {
    const source = new TextDecoder().decode(Uint8Array.from(atob(image.src.split(",")[1]), (char) => char.charCodeAt()));
    const svg = document.body.appendChild(new DOMParser().parseFromString(source, "image/svg+xml").documentElement);
    svg.style.fontSize = 0; // of the white space between the parts of an exponent
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].map((text) => [text, text.getBoundingClientRect()]);
    const ticks = texts.filter(([text]) => text.closest("[id*=tick]"));
    const faults = [
      ...texts.filter(([, box]) => !isWithin(box, frame) || box.top < frame.top - TOLERANCE || box.bottom > frame.bottom + TOLERANCE),
      ...ticks.filter(([, box]) => ticks.some(([, other]) => other !== box && isOverlapping(box, other))),
    ];
    svg.remove();
    return faults.map(([text]) => `${image.alt}: ${text.textContent}`);
  });

  return { findFaultsInFrames, findFigureFaults };
}
