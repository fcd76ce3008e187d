// Numbers, for people.

const DIGITS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const number = (value) => DIGITS.format(value < 10 ? value : Math.round(value));
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const dimensions = ({ width, height }) => (width ? `${width} × ${height}` : "");
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 59) return `${Math.ceil(seconds)} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
