// Charts of what the page has seen since it was opened.

import { h } from "./dom.js";

const KEPT_MS = 5 * 60 * 1000;
const seen = new Map();
const brief = new Intl.NumberFormat("en", { notation: "compact" });

/** Adds a point to the series of this name, and gives the series. */
export function sample(name, value) {
  const now = Date.now();
  const points = (seen.get(name) ?? []).filter(([at]) => at > now - KEPT_MS);
  if (value != null) points.push([now, value]);
  seen.set(name, points);
  return points;
}

const spanOf = (points) => Math.max(15000, Date.now() - (points[0]?.[0] ?? Date.now()));

/** The next round number above the highest point. */
function topOf(points) {
  const highest = Math.max(1, ...points.map(([, value]) => value));
  const unit = 10 ** Math.floor(Math.log10(highest));
  return unit * [1, 2, 3, 4, 5, 6, 8, 10].find((step) => step * unit >= highest);
}

function plot(points, style, label) {
  const [span, top, now] = [spanOf(points), topOf(points), Date.now()];
  const placed = points.map(([at, value]) => [100 - (100 * (now - at)) / span, 100 - (100 * value) / top]);
  const curve = `M${placed.join("L")}`;
  const paths = placed.length > 1 && [h("path.area", { d: `${curve}V100H${placed[0][0]}Z` }), h("path.curve", { d: curve })];
  return h(`svg.plot.${style}`, { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label }, paths);
}

export const spark = (points, label) => plot(points, "spark.calm", label);

export function chart(title, present, points, tone) {
  const scale = h("div.scale", h("span", brief.format(topOf(points))), h("span", "0"));
  const times = h("div.times", h("span", `${Math.round(spanOf(points) / 1000)} s ago`), h("span", "now"));
  const figure = h("div.chart", scale, plot(points, tone, title), times);
  return h("section.card", h("div.row", h("h2", title), h("strong.end", present)), figure);
}
