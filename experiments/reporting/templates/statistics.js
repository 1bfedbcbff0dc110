// Statistics that depend on the user's choices, and so cannot be precomputed for a report file.

const RESAMPLE_COUNT = 2000;
let randomIntegers = new Uint32Array();

const computeMean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Return `length` uniform 32-bit integers. They are always the same, so intervals are repeatable. */
function getRandomIntegers(length) {
  if (randomIntegers.length < length) {
    randomIntegers = new Uint32Array(length);
    for (let index = 0, seed = 0x9e3779b9 | 0; index < length; index++) {
      seed ^= seed << 13; // xorshift32
      seed ^= seed >>> 17;
      randomIntegers[index] = seed ^= seed << 5;
    }
  }
  return randomIntegers;
}

/** Return the mean of `values`, and its 95% percentile bootstrap interval. */
function bootstrapMean(values) {
  const count = values.length, samples = Float64Array.from(values), means = new Float64Array(RESAMPLE_COUNT);
  const draws = getRandomIntegers(RESAMPLE_COUNT * count), scale = count / 2 ** 32;
  for (let resample = 0, draw = 0; resample < RESAMPLE_COUNT; resample++) {
    let sum = 0;
    for (const end = draw + count; draw < end; draw++) sum += samples[(draws[draw] * scale) | 0];
    means[resample] = sum / count;
  }
  means.sort();
  const tail = Math.round(0.025 * RESAMPLE_COUNT);
  return { mean: computeMean(values), low: means[tail], high: means[RESAMPLE_COUNT - 1 - tail], count };
}

/** Bootstrap `column - baseline` over the sample indices that both maps have; null if under two. */
function bootstrapDifference(column, baseline) {
  const differences = [...column].filter(([index]) => baseline.has(index)).map(([index, value]) => value - baseline.get(index));
  return differences.length > 1 ? bootstrapMean(differences) : null;
}

/** Return the debiased exponential moving average of `values`. A `weight` of 0 changes nothing. */
function smoothValues(values, weight) {
  let sum = 0, totalWeight = 0;
  return values.map((value) => (sum = weight * sum + value) / (totalWeight = weight * totalWeight + 1));
}

/** Interpolate the curve {x, y} linearly at `position`; null outside its range. */
function interpolateCurve({ x, y }, position) {
  const right = x.findIndex((value) => value >= position);
  if (right < 0 || position < x[0]) return null;
  if (x[right] === position) return y[right];
  return y[right - 1] + ((y[right] - y[right - 1]) * (position - x[right - 1])) / (x[right] - x[right - 1]);
}

/** Return the mean and range of `curves` at each x, over those that reach it. */
function aggregateCurves(curves) {
  if (curves.length === 1) return curves[0];
  const x = [...new Set(curves.flatMap((curve) => curve.x))].sort((a, b) => a - b);
  const columns = x.map((position) => curves.map((curve) => interpolateCurve(curve, position)).filter((y) => y !== null));
  return {
    x,
    y: columns.map(computeMean),
    low: columns.map((values) => Math.min(...values)),
    high: columns.map((values) => Math.max(...values)),
  };
}
