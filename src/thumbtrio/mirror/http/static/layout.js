// Justified rows. A row is `{ start, aspects, height, top }`, for the entries from `start` on.

import { aspectOf } from "./thumbnails.js";

export const GAP = 4;
const [NARROWEST, WIDEST] = [0.45, 3];

export const endOf = (row) => row.start + row.aspects.length;

/**
 * Lays out all entries. `kept` are consecutive rows that must stay as they are, because someone
 * is looking at them; the rest is fitted before and after.
 */
export function layOut(entries, width, kept = []) {
  const rows = kept.length
    ? [...fill(entries, 0, kept[0].start, width), ...kept, ...fill(entries, endOf(kept.at(-1)), entries.length, width)]
    : fill(entries, 0, entries.length, width);
  let top = 0;
  for (const row of rows) {
    row.top = top;
    top += row.height + GAP;
  }
  return rows;
}

/** The left edge and the width of each tile, in whole pixels. */
export function columnsOf(row, width) {
  const scale = row.full ? heightToFill(row.aspects, width) : row.height;
  let edge = 0;
  return row.aspects.map((aspect) => {
    const left = Math.round(edge);
    edge += aspect * scale + GAP;
    return { left, width: Math.round(edge) - GAP - left };
  });
}

/** The index of the first row that passes `test`, which all later rows pass too. */
export function firstRow(rows, test) {
  let [low, high] = [0, rows.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(rows[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

function fill(entries, start, end, width) {
  const target = Math.min(200, 80 + width / 10);
  const miss = (aspects) => Math.abs(Math.log(heightToFill(aspects, width) / target));
  const rows = [];
  const close = (aspects, full) => {
    const height = Math.round(full ? heightToFill(aspects, width) : target);
    rows.push({ start, aspects, height, full });
    start += aspects.length;
  };
  let aspects = [];
  for (let index = start; index < end; index++) {
    aspects.push(Math.min(WIDEST, Math.max(NARROWEST, aspectOf(entries[index].source))));
    if (heightToFill(aspects, width) > target) continue;
    const carried = miss(aspects.slice(0, -1)) < miss(aspects) ? [aspects.pop()] : [];
    close(aspects, true);
    aspects = carried;
  }
  if (aspects.length && end < entries.length && rows.length && heightToFill(aspects, width) > 2 * target) {
    const previous = rows.pop(); // Only the last row of all may be short.
    start = previous.start;
    close([...previous.aspects, ...aspects], true);
  } else if (aspects.length) {
    close(aspects, heightToFill(aspects, width) <= (end < entries.length ? 2 : 1) * target);
  }
  return rows;
}

function heightToFill(aspects, width) {
  return (width - GAP * (aspects.length - 1)) / aspects.reduce((sum, aspect) => sum + aspect, 0);
}
