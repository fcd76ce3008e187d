// The <picture> element that shows a source on someone's own page.

import { thumbnailUrl } from "./api.js";
import { wholeThumbnails } from "./thumbnails.js";

const FORMATS = ["avif", "webp", "jpeg", "png", "gif"]; // The last that a source has is the fallback.

/** It holds no text of the user's but in percent-encoded addresses. */
export function snippetOf(source) {
  const thumbnails = wholeThumbnails(source);
  const sets = FORMATS.map((format) => thumbnails.filter((one) => one.format === format)).filter((set) => set.length);
  const fallback = sets.pop();
  const largest = fallback.at(-1);
  const urlOf = (thumbnail) => new URL(thumbnailUrl(thumbnail), location).href;
  const srcset = (set) => {
    const widths = [...new Map(set.map((one) => [one.width, one])).values()];
    if (widths.length === 1) return [`srcset="${urlOf(widths[0])}"`];
    return [
      `srcset="${widths.map((one) => `${urlOf(one)} ${one.width}w`).join(",\n      ")}"`,
      `sizes="(max-width: ${largest.width}px) 100vw, ${largest.width}px"`,
    ];
  };
  const tag = (name, attributes) => `  <${name} ${attributes.join("\n    ")}>`;
  const size = largest.width ? `width="${largest.width}" height="${largest.height}" ` : "";
  return [
    "<picture>",
    ...sets.map((set) => tag("source", [`type="image/${set[0].format}"`, ...srcset(set)])),
    tag("img", [`${size}alt="" loading="lazy"`, `src="${urlOf(largest)}"`, ...(fallback.length > 1 ? srcset(fallback) : [])]),
    "</picture>",
  ].join("\n");
}
