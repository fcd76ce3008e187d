// The large view of one source, with steps to its neighbours in the listing.

import * as address from "./address.js";
import * as api from "./api.js";
import { detailsOf } from "./details.js";
import { byId, element, setText, showNotice } from "./dom.js";
import { number } from "./format.js";
import { baseOf, printable } from "./names.js";
import { placeholder } from "./thumbhash.js";
import { aspectOf, thumbnailFor } from "./thumbnails.js";

const MOST_ENLARGED = 2;
const SHARP_SIDE = 1024;
const SWIPE_PIXELS = 50;

export class Viewer {
  name = "";
  #listing;
  #drawn;
  #dialog = byId("viewer");

  /** `onPending` gets a source that is shown before it has thumbnails. */
  constructor(onPending) {
    this.onPending = onPending;
    byId("previous").addEventListener("click", () => this.#step(-1));
    byId("next").addEventListener("click", () => this.#step(1));
    byId("close").addEventListener("click", () => this.#dialog.close());
    this.#dialog.addEventListener("close", () => this.#leave());
    addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      const modified = event.altKey || event.metaKey || event.ctrlKey;
      if (this.name && step && !modified && !event.target.matches("pre")) this.#step(step);
    });
    let start;
    byId("stage").addEventListener("touchstart", ({ touches }) => (start = touches.length === 1 && touches[0]), { passive: true });
    byId("stage").addEventListener("touchend", ({ changedTouches: [end] }) => {
      const [across, down] = [start.clientX - end.clientX, start.clientY - end.clientY];
      if (Math.abs(across) > Math.max(SWIPE_PIXELS, Math.abs(down))) this.#step(Math.sign(across));
    });
  }

  /** An empty name closes it. Without a listing it has no neighbours. */
  show(name, listing) {
    [this.name, this.#listing, this.#drawn] = [name, listing, null];
    (name ? this.#dialog : document.body).append(byId("announcer")); // All else is inert meanwhile.
    if (!name) return this.#dialog.close();
    setText(byId("viewer-title"), printable(baseOf(name)));
    if (!this.#dialog.open) this.#dialog.showModal();
    if (!listing?.get(name)) {
      this.#drawNotice(["spinner", "Loading…", ""]);
      this.refresh();
      listing?.loadThrough(name);
    }
    this.update();
  }

  async refresh() {
    const { name } = this;
    if (!name) return;
    try {
      this.apply([await api.source(name)]);
    } catch (error) {
      const why = error.status === 404 ? "It may have been moved or deleted." : error.message;
      if (name === this.name) this.#drawNotice(["warning", "This file cannot be shown", why]);
    }
  }

  apply(sources) {
    const source = sources.findLast((one) => one.source === this.name);
    if (source) this.#draw(source);
  }

  /** Takes in the listing's changes. */
  update() {
    if (!this.name) return;
    const { entries = [], total } = this.#listing ?? {};
    const index = this.#listing?.indexOf(this.name) ?? -1;
    setText(byId("place"), index < 0 ? "" : `${number(index + 1)} of ${number(total)}`);
    byId("previous").ariaDisabled = index <= 0;
    byId("next").ariaDisabled = index < 0 || index + 1 >= entries.length;
    if (index < 0) return;
    this.#draw(entries[index].source);
    if (index + 20 > entries.length && !this.#listing.error) this.#listing.loadMore();
  }

  #step(step) {
    const index = this.#listing?.indexOf(this.name) ?? -1;
    const entry = index >= 0 && this.#listing.entries[index + step];
    if (!entry) return;
    address.go(address.href({ ...address.current(), open: entry.name }), { replace: true, state: history.state });
    const after = this.#listing.entries[index + 2 * step];
    const thumbnail = after && thumbnailFor(after.source);
    if (thumbnail) new Image().src = api.thumbnailUrl(thumbnail);
  }

  #leave() {
    if (!this.name || this.#dialog.open) return; // The address has changed already.
    if (history.state?.byLink) history.back();
    else address.go(address.href({ ...address.current(), open: "" }), { replace: true });
  }

  #draw(source) {
    const drawn = JSON.stringify(source);
    if (drawn === this.#drawn) return;
    const thumbnail = thumbnailFor(source);
    if (thumbnail) {
      this.#drawNotice();
      this.#drawPicture(source, thumbnail);
    } else if (source.state === "pending") {
      this.#drawNotice(["spinner", "Making its thumbnails…", ""]);
      this.onPending(source);
    } else {
      this.#drawNotice(["warning", "No thumbnail", printable(source.reason ?? "")]);
    }
    byId("facts").replaceChildren(...detailsOf(source));
    this.#drawn = drawn;
  }

  #drawNotice(notice) {
    showNotice(byId("viewer-notice"), notice);
    for (const id of ["frame", "glow", "facts"]) byId(id).replaceChildren();
    byId("hint").hidden = true;
    this.#drawn = null;
  }

  #drawPicture(source, thumbnail) {
    const blur = source.thumbhash && placeholder(source.thumbhash);
    const image = element("img", {
      src: api.thumbnailUrl(thumbnail),
      alt: printable(source.source),
      onload: () => blur && blur.remove(),
    });
    const { width, height } = thumbnail;
    const frame = byId("frame");
    frame.style.setProperty("--aspect", width ? width / height : aspectOf(source));
    frame.style.setProperty("--widest", `${MOST_ENLARGED * (width ?? 512)}px`);
    frame.append(...(blur ? [blur] : []), image);
    if (blur) byId("glow").append(placeholder(source.thumbhash));
    byId("hint").hidden = !(width < source.width && Math.max(width, height) < SHARP_SIDE);
  }
}
