// Chooses among a source's thumbnails.

const UNKNOWN_ASPECT = 4 / 3;

export function aspectOf(source) {
  const { width, height } = source.width ? source : (source.thumbnails[0] ?? {});
  return width ? width / height : UNKNOWN_ASPECT;
}

/** Those that are neither cropped nor padded, if there are any. Narrowest first, then lightest. */
export function wholeThumbnails(source) {
  const aspect = aspectOf(source);
  const whole = source.thumbnails.filter(({ width, height }) => Math.abs(width - height * aspect) <= 1 + aspect);
  return [...(whole.length ? whole : source.thumbnails)].sort((a, b) => a.width - b.width || a.bytes - b.bytes);
}

/** The smallest that is sharp at a width in CSS pixels, or else the widest. */
export function thumbnailFor(source, width = Infinity) {
  const choices = wholeThumbnails(source);
  const wanted = Math.min(0.95 * width * devicePixelRatio, choices.at(-1)?.width);
  return choices.find((thumbnail) => thumbnail.width >= wanted);
}
