// The panel beside the large view: a source's facts, its thumbnails and its snippet.

import * as address from "./address.js";
import { thumbnailUrl } from "./api.js";
import { announce, element, icon } from "./dom.js";
import { dimensions, number, sentence } from "./format.js";
import { folderOf, printable } from "./names.js";
import { retryButton } from "./retry.js";
import { snippetOf } from "./snippet.js";

export function detailsOf(source) {
  return [
    facts(source),
    ...(source.state === "failed" ? [retryButton("Retry", { sources: [source.source] })] : []),
    ...(source.thumbnails.length ? [...variants(source), ...snippet(source)] : []),
  ];
}

function facts(source) {
  const folder = folderOf(source.source);
  const megapixels = (source.width * source.height) / 1e6;
  const rows = {
    Folder: folder && element("a", { href: address.href({ folder }) }, printable(folder.slice(0, -1))),
    Kind: source.kind && sentence(source.kind),
    Size: dimensions(source) + (megapixels >= 1 ? ` · ${number(megapixels)} MP` : ""),
    State: sentence(source.state),
    Reason: source.reason && printable(source.reason),
    ThumbHash: source.thumbhash && element("code", {}, source.thumbhash),
  };
  const known = Object.entries(rows).filter(([, value]) => value);
  return element("dl", {}, ...known.flatMap(([key, value]) => [element("dt", {}, key), element("dd", {}, value)]));
}

function variants(source) {
  const row = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const rows = source.thumbnails.map((one) => {
    const link = element("a", { href: thumbnailUrl(one), target: "_blank" }, printable(one.variant));
    return row("td", link, one.format.toUpperCase(), dimensions(one), one.bytes && number(one.bytes));
  });
  const head = element("thead", {}, row("th", "Variant", "Format", "Pixels", "Bytes"));
  return [element("h3", {}, "Thumbnails"), element("table", {}, head, element("tbody", {}, ...rows))];
}

function snippet(source) {
  const code = element("pre", { tabindex: 0, role: "group", "aria-label": "HTML snippet" }, snippetOf(source));
  const label = element("span", {}, "Copy");
  const onclick = async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      label.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // Plain HTTP from another machine has no clipboard.
      label.textContent = "Selected: copy it";
    }
    announce(label.textContent);
    setTimeout(() => (label.textContent = "Copy"), 2000);
  };
  const copy = element("button", { class: "button", onclick }, icon("copy"), label);
  return [element("div", { class: "heading" }, element("h3", {}, "Use it in a page"), copy), code];
}
