// One picture of the grid: its placeholder first, and then its thumbnail over that.

import { thumbnailUrl } from "./api.js";
import { element, icon } from "./dom.js";
import { baseOf, printable } from "./names.js";
import { placeholder } from "./thumbhash.js";
import { aspectOf, thumbnailFor } from "./thumbnails.js";

const MOST_CROP = 1.4;

export class Tile {
  #source;
  #image;
  #canvas;

  constructor(name, href) {
    this.name = printable(name);
    this.caption = element("span", { class: "caption" }, printable(baseOf(name)));
    this.link = element("a", { href, tabindex: -1 }, this.caption);
    this.node = element("li", { class: "tile" }, this.link);
  }

  show(source, { left, top, width, height }) {
    Object.assign(this.node.style, {
      transform: `translate(${left}px, ${top}px)`,
      width: `${width}px`,
      height: `${height}px`,
    });
    // A tile that was placed before its picture's shape was known keeps its size.
    const mismatch = aspectOf(source) / (width / height);
    this.node.classList.toggle("letterboxed", Math.max(mismatch, 1 / mismatch) > MOST_CROP);
    this.width = width;
    if (source !== this.#source) this.#describe(source);
  }

  /** Apart from `show`, so that tiles which fly past cost no request. */
  load() {
    const thumbnail = thumbnailFor(this.#source, this.width);
    if (!thumbnail) return;
    const url = thumbnailUrl(thumbnail);
    if (this.#image?.getAttribute("src") === url) return;
    if (!this.#image) {
      this.#image = element("img", {
        alt: "",
        decoding: "async",
        onload: () => this.node.classList.add("loaded"),
        onerror: () => this.#dropImage(),
      });
      this.caption.before(this.#image);
    }
    this.#image.src = url;
  }

  remove() {
    this.#image?.removeAttribute("src"); // Cancels the request.
    this.node.remove();
  }

  #describe(source) {
    if (source.thumbhash !== this.#source?.thumbhash) {
      this.#canvas?.remove();
      this.#canvas = source.thumbhash ? placeholder(source.thumbhash) : null;
      if (this.#canvas) this.link.prepend(this.#canvas);
    }
    this.#source = source;
    if (!source.thumbnails.length) this.#dropImage();
    this.node.dataset.state = source.state;
    this.link.ariaLabel = source.state === "current" ? this.name : `${this.name}, ${source.state}`;
    this.link.querySelector(".badge")?.remove();
    if (source.kind === "video") this.link.append(element("span", { class: "badge" }, icon("video")));
  }

  #dropImage() {
    this.#image?.remove();
    this.#image = null;
    this.node.classList.remove("loaded");
  }
}
