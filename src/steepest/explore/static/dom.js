// Element creation. A string child always becomes a text node, so the user's text is never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export const getElement = (selector) => document.querySelector(selector);

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function createElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

export function describeFigure(figure, title, caption) {
  figure.querySelector("h2").textContent = title;
  figure.querySelector("figcaption").textContent = caption;
  figure.querySelector("svg").ariaLabel = `${title}. ${caption}`;
}
