// The search box, which searches the current folder as one types.

import * as address from "./address.js";
import { baseOf, printable } from "./names.js";

const PAUSE_MS = 150;

export class Search {
  #timer;

  constructor(input) {
    this.input = input;
    input.addEventListener("input", () => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#search(), PAUSE_MS);
    });
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === input || address.current().open) return;
      event.preventDefault();
      input.focus();
      input.select();
    });
  }

  show({ folder, q }) {
    clearTimeout(this.#timer);
    if (this.input.value.trim() !== q) this.input.value = q;
    this.input.placeholder = folder ? `Search in ${printable(baseOf(folder))}` : "Search by name";
  }

  #search() {
    const { folder, q } = address.current();
    const typed = this.input.value.trim();
    // One search is one entry of the history, however many letters it has.
    if (typed !== q) address.go(address.href({ folder, q: typed }), { replace: Boolean(q && typed) });
  }
}
