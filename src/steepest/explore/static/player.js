// The controls that step through a run's updates.

import { getElement } from "./dom.js";

const PLAY_MILLISECONDS = 8000;
const MAX_FRAME_MILLISECONDS = 500;
const MIN_FRAME_MILLISECONDS = 60;

export class Player {
  #slider = getElement("#update");
  #playButton = getElement("#play");
  #timer = null;

  /** `selectUpdate(number)` is called with an update from 0, the start, to the last. */
  constructor(selectUpdate) {
    this.selectUpdate = selectUpdate;
    const moveBy = (change) => {
      this.pausePlayback();
      this.#advanceBy(change);
    };
    this.#slider.addEventListener("input", () => moveBy(0));
    getElement("#previous").addEventListener("click", () => moveBy(-1));
    // After the last update, the next one is the first, so that stepping needs no rewinding.
    getElement("#next").addEventListener("click", () =>
      moveBy(this.#isAtEnd ? 1 - this.#count : 1),
    );
    this.#playButton.addEventListener("click", () =>
      this.#timer ? this.pausePlayback() : this.#startPlayback(),
    );
  }

  get #count() {
    return Number(this.#slider.max);
  }

  get #isAtEnd() {
    return this.#slider.valueAsNumber >= this.#count;
  }

  #advanceBy(change) {
    this.selectUpdate(Math.min(this.#count, Math.max(0, this.#slider.valueAsNumber + change)));
  }

  #startPlayback() {
    if (this.#isAtEnd) this.selectUpdate(0);
    const stride = Math.ceil((this.#count * MIN_FRAME_MILLISECONDS) / PLAY_MILLISECONDS);
    const interval = Math.min(MAX_FRAME_MILLISECONDS, (PLAY_MILLISECONDS * stride) / this.#count);
    this.#playButton.textContent = "Pause";
    this.#timer = setInterval(() => {
      this.#advanceBy(stride);
      if (this.#isAtEnd) this.pausePlayback();
    }, interval || 0);
  }

  pausePlayback() {
    clearInterval(this.#timer);
    this.#timer = null;
    this.#playButton.textContent = "Play";
  }

  showPosition(update, count) {
    Object.assign(this.#slider, { max: count, value: update });
    getElement("#position").textContent = `${update} of ${count}`;
  }
}
