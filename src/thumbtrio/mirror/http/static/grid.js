// The grid. Only the rows near the window have elements, and those in it never change shape.

import { GAP, columnsOf, endOf, firstRow, layOut } from "./layout.js";
import { Tile } from "./tile.js";

const SCREENS_DRAWN_AHEAD = 0.75;
const SCREENS_LOADED_AHEAD = 6;
const REST_MS = 120;

export class Grid {
  #listing;
  #entries = []; // As they were laid out.
  #rows = [];
  #tiles = new Map();
  #width = 0;
  #active; // The entry that Tab reaches.
  #drawnAt = 0;
  #drawnRows = []; // Most frames of a scroll change none of them.
  #ahead = 0; // In screens. The first screen waits for nothing below it.
  #rest;

  /** `onRest` gets the entries in the window, when scrolling or a change has ended. */
  constructor(list, { hrefOf, onRest }) {
    Object.assign(this, { list, hrefOf, onRest });
    addEventListener("scroll", () => this.#draw(), { passive: true });
    addEventListener("resize", () => this.update());
    list.addEventListener("keydown", (event) => this.#onKey(event));
    list.addEventListener("focusin", ({ target }) => {
      this.#active = [...this.#tiles].find(([, tile]) => tile.link === target)?.[0];
      this.#draw();
    });
  }

  show(listing) {
    for (const tile of this.#tiles.values()) tile.remove();
    this.#tiles.clear();
    this.#ahead = 0;
    [this.#listing, this.#entries, this.#rows, this.#active] = [listing, [], [], null];
    this.update();
  }

  /** Takes in the listing's changes. The first picture in the window stays where it is. */
  update() {
    const width = this.list.clientWidth;
    if (!width || !this.#listing) return;
    const entries = [...this.#listing.entries];
    const seen = this.#rowsWithin(0);
    const anchor = this.#top() > 0 ? this.position() : null;
    const kept = width === this.#width ? this.#unchanged(seen, entries) : [];
    [this.#entries, this.#width] = [entries, width];
    this.#rows = layOut(entries, width, kept);
    const last = this.#rows.at(-1);
    this.list.style.height = `${last ? last.top + last.height : 0}px`;
    if (anchor) this.restore(anchor);
    this.#draw();
  }

  /** The first picture in the window, and how far the window's top is below it. */
  position() {
    const [row] = this.#rowsWithin(0);
    return row && { name: this.#entries[row.start].name, offset: this.#top() - row.top };
  }

  restore({ name, offset }) {
    const row = this.#rowOf(this.#entries.indexOf(this.#listing.get(name)));
    const distance = row ? row.top + offset - this.#top() : 0;
    if (Math.abs(distance) >= 1) scrollBy(0, distance);
  }

  focus(name) {
    this.#focus(this.#entries.indexOf(this.#listing.get(name)));
  }

  /** The first of `rows` that still hold the same entries, with their new starts. */
  #unchanged(rows, entries) {
    if (!rows.length) return [];
    const moved = entries.indexOf(this.#entries[rows[0].start]) - rows[0].start;
    const kept = [];
    for (const row of rows) {
      const same = row.aspects.every((_, at) => this.#entries[row.start + at] === entries[row.start + at + moved]);
      if (!same || (!row.full && endOf(row) + moved < entries.length)) break;
      kept.push({ ...row, start: row.start + moved });
    }
    // What arrives before the very first row is in view, and would be alone in a row of its own.
    return moved > 0 && this.#top() <= 0 ? [] : kept;
  }

  #top() {
    return -this.list.getBoundingClientRect().top;
  }

  #rowOf(index) {
    return index < 0 ? undefined : this.#rows[firstRow(this.#rows, (row) => endOf(row) > index)];
  }

  #rowsWithin(screens) {
    const [top, margin] = [this.#top(), screens * innerHeight];
    return this.#rows.slice(
      firstRow(this.#rows, (row) => row.top + row.height + GAP > top - margin),
      firstRow(this.#rows, (row) => row.top > top + innerHeight + margin),
    );
  }

  #draw() {
    if (!this.list.clientWidth || !this.#listing) return;
    const top = this.#top();
    if (scrollY > 0) this.#ahead = SCREENS_DRAWN_AHEAD;
    const flying = this.#tiles.size > 0 && Math.abs(top - this.#drawnAt) > innerHeight / 2;
    this.#drawnAt = top;
    const rows = this.#rowsWithin(this.#ahead);
    const nearEnd = this.#rowsWithin(SCREENS_LOADED_AHEAD).at(-1) === this.#rows.at(-1);
    const seen = this.#rowsWithin(0).flatMap((row) => this.#entries.slice(row.start, endOf(row)));

    const activeRow = this.#rowOf(this.#entries.indexOf(this.#active));
    const focused = this.list.contains(document.activeElement);
    if (!activeRow || (!focused && !seen.includes(this.#active))) this.#active = seen[0];
    else if (!rows.includes(activeRow)) rows[activeRow.top < top ? "unshift" : "push"](activeRow);
    const same = rows.length === this.#drawnRows.length && rows.every((row, at) => row === this.#drawnRows[at]);
    if (!same) this.#drawRows(rows);
    for (const [entry, { link }] of this.#tiles) {
      const tabIndex = entry === this.#active ? 0 : -1;
      if (link.tabIndex !== tabIndex) link.tabIndex = tabIndex;
    }

    const load = () => {
      for (const entry of [...seen, ...this.#tiles.keys()]) this.#tiles.get(entry)?.load();
    };
    if (!same && !flying) load();
    clearTimeout(this.#rest);
    this.#rest = setTimeout(() => {
      load();
      this.onRest(seen);
    }, REST_MS);
    if (nearEnd && !this.#listing.error) this.#listing.loadMore();
  }

  #drawRows(rows) {
    this.#drawnRows = rows;
    const wanted = new Set(rows.flatMap((row) => this.#entries.slice(row.start, endOf(row))));
    for (const [entry, tile] of this.#tiles) {
      if (wanted.has(entry)) continue;
      tile.remove();
      this.#tiles.delete(entry);
    }
    let next = this.list.firstChild; // The elements stay in reading order.
    for (const row of rows) {
      columnsOf(row, this.#width).forEach((column, at) => {
        const entry = this.#entries[row.start + at];
        if (!this.#tiles.has(entry)) this.#tiles.set(entry, new Tile(entry.name, this.hrefOf(entry.name)));
        const tile = this.#tiles.get(entry);
        tile.show(entry.source, { ...column, top: row.top, height: row.height });
        Object.assign(tile.node, { ariaPosInSet: row.start + at + 1, ariaSetSize: this.#listing.total });
        if (tile.node === next) next = next.nextSibling;
        else this.list.insertBefore(tile.node, next);
      });
    }
  }

  #focus(index) {
    const row = this.#rowOf(index);
    if (!row) return;
    const [top, covered] = [this.#top(), parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop)];
    const [above, below] = [row.top - top - covered, row.top + row.height + 4 * GAP - top - innerHeight];
    scrollBy(0, above < 0 ? above : Math.max(0, below));
    this.#active = this.#entries[index];
    this.#draw();
    this.#tiles.get(this.#active)?.link.focus({ preventScroll: true });
  }

  #onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const index = this.#entries.indexOf(this.#active);
    const page = Math.max(1, this.#rowsWithin(0).length - 2);
    const target = {
      ArrowLeft: () => index - 1,
      ArrowRight: () => index + 1,
      ArrowUp: () => this.#inColumn(index, -1),
      ArrowDown: () => this.#inColumn(index, 1),
      PageUp: () => this.#inColumn(index, -page),
      PageDown: () => this.#inColumn(index, page),
      Home: () => 0,
      End: () => this.#entries.length - 1,
    }[event.key];
    if (!target || index < 0) return;
    event.preventDefault();
    this.#focus(target());
  }

  /** The entry that is `step` rows below the middle of another. */
  #inColumn(index, step) {
    const from = this.#rowOf(index);
    const to = this.#rows[Math.min(this.#rows.length - 1, Math.max(0, this.#rows.indexOf(from) + step))];
    const { left, width } = columnsOf(from, this.#width)[index - from.start];
    return to.start + columnsOf(to, this.#width).findLastIndex((column) => column.left <= left + width / 2);
  }
}
