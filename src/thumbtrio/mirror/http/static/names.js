// File names are bytes. One that is not UTF-8 arrives as a lone surrogate, U+DC80 to U+DCFF.

const RAW_BYTE = /[\udc80-\udcff]/u;
const TAIL = "%[89ab][0-9a-f]";
const ESCAPED_CHARACTER = new RegExp(
  `%[cd][0-9a-f]${TAIL}|%e[0-9a-f](?:${TAIL}){2}|%f[0-4](?:${TAIL}){3}|%[0-9a-f]{2}`,
  "gi",
);
const UNPRINTABLE = /[\p{Cc}\p{Cs}\p{Bidi_Control}]/gu;
const utf8 = new TextEncoder();

const hex = (number, digits) => number.toString(16).toUpperCase().padStart(digits, "0");

/** Percent-encodes a name, but for its slashes. */
export function encode(name) {
  return name.replace(/[^\w./~-]/gu, (character) =>
    bytesOf(character).map((byte) => `%${hex(byte, 2)}`).join(""),
  );
}

export function decode(text) {
  return text.replace(ESCAPED_CHARACTER, (escaped) => {
    try {
      return decodeURIComponent(escaped);
    } catch {
      return escaped.replace(/%(..)/g, (_, byte) => String.fromCharCode(0xdc00 + parseInt(byte, 16)));
    }
  });
}

/** A query string, without the empty values. An array repeats its key. */
export function query(parameters) {
  return Object.entries(parameters)
    .flatMap(([key, values]) => [values].flat().map((value) => [key, value]))
    .filter(([, value]) => value)
    .map(([key, value]) => `${key}=${encode(String(value))}`)
    .join("&");
}

/** Spells out what would be invisible, or would reorder the text around it. */
export function printable(text) {
  return text.replace(UNPRINTABLE, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x80 || RAW_BYTE.test(character) ? `\\x${hex(code & 0xff, 2)}` : `\\u${hex(code, 4)}`;
  });
}

/** By code points, as the server orders names. */
export function compare(first, second) {
  const [a, b] = [first, second].map((name) => [...name].map((one) => one.codePointAt(0)));
  const index = a.findIndex((code, at) => code !== b[at]);
  return index < 0 || index >= b.length ? a.length - b.length : a[index] - b[index];
}

export const folderOf = (name) => name.slice(0, name.lastIndexOf("/") + 1);
export const baseOf = (name) => name.replace(/\/$/, "").split("/").at(-1);

/** "a/b/" gives "", "a/" and "a/b/". */
export function ancestry(folder) {
  return ["", ...[...folder.matchAll(/\//g)].map((slash) => folder.slice(0, slash.index + 1))];
}

function bytesOf(character) {
  const code = character.charCodeAt(0);
  return code < 0x80 || RAW_BYTE.test(character) ? [code & 0xff] : [...utf8.encode(character)];
}
