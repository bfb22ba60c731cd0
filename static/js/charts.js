// Draws each [data-chart] from the JSON that it names: stepped lines, spreads as bands, and level marks.
import { colours, font, onThemeChange } from "./palette.js";

const HEIGHT = 250;
const SERIES = [0, 1, 2, 3, 4, 5].map((index) => `series-${index}`);
const plots = new Map(); // element -> { plot, drawn }

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const FORMATS = {
  count: (value) => compact.format(value).replace("K", "k"),
  seconds: (s) => (s < 120 ? `${+s.toFixed(1)} s` : s < 7200 ? `${+(s / 60).toFixed(1)} min` : `${+(s / 3600).toFixed(1)} h`),
};
const STEPS = {
  count: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power)),
  seconds: [0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400, 864000],
};
const times = (value) => `${+value.toFixed(value < 10 ? 2 : 1)}×`;
// The legend reads the point under the pointer, or else the last one.
const reading = (format) => (plot, value, series) => format(value ?? plot.data[series].at(-1));
const faint = (colour) => colour.replace("rgb(", "rgba(").replace(")", ", 0.13)");

/** Level lines with their names. One that is above the chart is named at the top edge. */
function drawMarks(plot, marks, colour) {
  const { ctx, bbox } = plot;
  const ratio = devicePixelRatio;
  ctx.save();
  ctx.font = font(11 * ratio);
  ctx.textBaseline = "bottom";
  ctx.textAlign = "left";
  ctx.strokeStyle = ctx.fillStyle = colour.muted;
  ctx.lineWidth = ratio;
  ctx.setLineDash([4 * ratio, 4 * ratio]);
  const yOf = ({ value }) => (value > plot.scales.y.max ? bbox.top : plot.valToPos(value, "y", true));
  const rowHeight = 14 * ratio;
  const clusters = []; // of lines too close for a name to fit between them
  for (const mark of marks.toSorted((a, b) => b.value - a.value)) {
    const last = clusters.at(-1);
    if (last && yOf(mark) - yOf(last.at(-1)) < rowHeight) last.push(mark);
    else clusters.push([mark]);
    if (mark.value <= plot.scales.y.max) ctx.stroke(new Path2D(`M${bbox.left} ${yOf(mark)}h${bbox.width}`));
  }
  for (const cluster of clusters) {
    const rows = [];
    for (const { label, value } of cluster) {
      const name = `${label} ${times(value)}${value > plot.scales.y.max ? " ↑" : ""}`;
      const joined = `${rows.at(-1)}  ·  ${name}`;
      if (rows.length && ctx.measureText(joined).width < bbox.width) rows[rows.length - 1] = joined;
      else rows.push(name);
    }
    const firstY = Math.max(rowHeight, yOf(cluster[0]) - 2 * ratio - (rows.length - 1) * rowHeight);
    rows.forEach((row, index) => ctx.fillText(row, bbox.left + 2 * ratio, firstY + index * rowHeight));
  }
  ctx.restore();
}

function columns({ x, series }, colour) {
  const paths = uPlot.paths.stepped({ align: 1 });
  const [data, lines, bands] = [[x], [], []];
  series.forEach(({ label, values, low, high }, index) => {
    const stroke = colour[SERIES[index % SERIES.length]];
    data.push(values);
    lines.push({ label, stroke, paths, width: 2, value: reading(times), points: { show: x.length < 40, size: 5, fill: stroke } });
    if (!low) return;
    data.push(high, low);
    const edge = { label, paths, stroke: "transparent", class: "visually-hidden", points: { show: false } };
    lines.push(edge, { ...edge });
    bands.push({ series: [data.length - 2, data.length - 1], fill: faint(stroke) });
  });
  return { data, lines, bands };
}

function draw(element, chart) {
  const colour = colours([...SERIES, "muted", "line"]);
  const { data, lines, bands } = columns(chart, colour);
  const format = FORMATS[chart.x_unit];
  const axis = { stroke: colour.muted, font: font(11), grid: { stroke: colour.line, width: 1 }, ticks: { show: false } };
  // A floor far above the results would flatten them.
  const top = (max) => Math.max(max, ...chart.marks.map(({ value }) => value).filter((value) => value < 3 * Math.max(max, 1)));
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [18, 14, 0, 0],
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: {
      x: { time: false, range: (_, min, max) => [0, max || 1] },
      y: { range: (_, min, max) => [0, top(max ?? 1) * 1.1] },
    },
    axes: [
      { ...axis, size: 28, space: 64, incrs: STEPS[chart.x_unit], grid: { show: false }, values: (_, ticks) => ticks.map(format) },
      { ...axis, size: 44, values: (_, ticks) => ticks.map(times) },
    ],
    series: [{ label: chart.x_label, value: reading(format) }, ...lines],
    bands,
    hooks: { draw: [(plot) => drawMarks(plot, chart.marks, colour)] },
  };
  return new uPlot(options, data, element);
}

function drawAll(again = false) {
  for (const element of document.querySelectorAll("[data-chart]")) {
    const json = document.getElementById(element.dataset.chart).textContent;
    const known = plots.get(element);
    const drawn = `${element.clientWidth}${json}`;
    if (!again && known?.drawn === drawn) continue;
    known?.plot.destroy();
    plots.set(element, { drawn, plot: draw(element, JSON.parse(json)) });
  }
}

await document.fonts.load(font(11)).catch(() => {});
drawAll();
document.addEventListener("merged", () => drawAll());
addEventListener("resize", () => drawAll());
onThemeChange(() => drawAll(true));
