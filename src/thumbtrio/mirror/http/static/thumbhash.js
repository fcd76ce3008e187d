// Decodes a ThumbHash: a few cosine terms for each of luminance, two colour axes and alpha.

const SIDE = 20;
const COSINES = Array.from({ length: 7 }, (_, frequency) =>
  Array.from({ length: SIDE }, (_, at) => Math.cos((Math.PI * frequency * (at + 0.5)) / SIDE)),
);

/** A square canvas, to be stretched over the picture's place. */
export function placeholder(base64) {
  const [luminance, yellowBlue, redGreen, alpha] = channels(base64);
  const image = new ImageData(SIDE, SIDE);
  for (let at = 0; at < SIDE * SIDE; at++) {
    const redAndGreen = luminance[at] + yellowBlue[at] / 3;
    image.data[4 * at] = 255 * (redAndGreen + redGreen[at] / 2);
    image.data[4 * at + 1] = 255 * (redAndGreen - redGreen[at] / 2);
    image.data[4 * at + 2] = 255 * (redAndGreen - yellowBlue[at]);
    image.data[4 * at + 3] = alpha ? 255 * alpha[at] : 255;
  }
  const canvas = Object.assign(document.createElement("canvas"), { width: SIDE, height: SIDE });
  // The option keeps hundreds of tiny canvases off the GPU.
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
  return canvas;
}

function channels(base64) {
  const bytes = atob(base64);
  let position = 0;
  const bits = (length) => {
    let value = 0;
    for (let bit = 0; bit < length; bit++, position++) {
      value |= ((bytes.charCodeAt(position >> 3) >> (position & 7)) & 1) << bit;
    }
    return value;
  };
  const fraction = (length) => bits(length) / (2 ** length - 1);
  const signed = (length) => 2 * fraction(length) - 1;

  const plane = (mean, scale, columns, rows) => {
    const values = new Float32Array(SIDE * SIDE).fill(mean);
    for (let v = 0; v < rows; v++) {
      const line = new Float32Array(SIDE);
      for (let u = v ? 0 : 1; u * rows + v * columns < rows * columns; u++) {
        const weight = 2 * scale * signed(4);
        for (let x = 0; x < SIDE; x++) line[x] += weight * COSINES[u][x];
      }
      for (let y = 0, at = 0; y < SIDE; y++) {
        const weight = COSINES[v][y];
        for (let x = 0; x < SIDE; x++) values[at++] += weight * line[x];
      }
    }
    return values;
  };

  const [lMean, pMean, qMean, lScale, hasAlpha] = [fraction(6), signed(6), signed(6), fraction(5), bits(1)];
  const [short, pScale, qScale, isLandscape] = [Math.max(3, bits(3)), fraction(6), fraction(6), bits(1)];
  const long = hasAlpha ? 5 : 7;
  const alpha = hasAlpha && [fraction(4), fraction(4)];
  const saturation = 1.25; // The format makes up for what rounding loses.
  return [
    plane(lMean, lScale, ...(isLandscape ? [long, short] : [short, long])),
    plane(pMean, pScale * saturation, 3, 3),
    plane(qMean, qScale * saturation, 3, 3),
    alpha && plane(...alpha, 5, 5),
  ];
}
