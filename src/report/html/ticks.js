// Round numbers for an axis.

const MOST_TICKS = 8;
const FEWEST_TICKS = 4;
const integersFrom = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => first + index);
// Takes away the noise of 3 × 0.1.
const tidy = (value) => Number(value.toPrecision(12));

// The multiples of a round step from `low` to `high`. `isWhole` keeps the step at 1 or more.
function linearTicks(low, high, { most = 10, isWhole = false } = {}) {
  if (high <= low) return [low];
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const round = power * [1, 2, 5, 10, 20].find((factor) => factor * power * most > high - low);
  const step = isWhole ? Math.max(round, 1) : round;
  return integersFrom(Math.ceil(low / step), Math.floor(high / step)).map((index) => tidy(index * step));
}

// Each of `factors` times each power of `base`, from `low` to `high`.
function geometricTicks(low, high, base, factors = [1]) {
  const exponent = (value) => Math.floor(Math.log(value) / Math.log(base));
  const powers = integersFrom(exponent(low), exponent(high) + 1).map((power) => base ** power);
  const ticks = powers.flatMap((power) => factors.map((factor) => tidy(factor * power)));
  return ticks.filter((tick) => low <= tick && tick <= high);
}

// The finest even ladder that does not crowd. Over a narrow span the axis is nearly linear.
function logarithmicTicks(low, high, { isWhole, isBinary }) {
  const decimal = [[10, [1, 1.5, 2, 3, 5, 7]], [10, [1, 2, 5]], [10, [1, 3]], [10], [1e2], [1e3], [1e6]];
  const binary = [2, 4, 16, 1024].map((base) => [base]);
  const ladders = (isBinary ? binary : decimal).map((ladder) => geometricTicks(low, high, ...ladder));
  const allowed = ladders.map((ticks) => (isWhole ? ticks.filter(Number.isInteger) : ticks));
  const ticks = allowed.find(({ length }) => length <= MOST_TICKS) ?? [];
  return ticks.length >= (isBinary ? 2 : FEWEST_TICKS) || high > 10 * low ? ticks : linearTicks(low, high, { isWhole });
}

