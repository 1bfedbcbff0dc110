// Charts, drawn by plotly.js and exported by the server's matplotlib. A chart is
// {xLabel, yLabel, series: [{label, colour, x, y, low?, high?}], categories?, isLog?, hasMarkers?,
// isLegendHidden?, warnings?}. With `categories` it is a bar chart, and each x is a category.

const plotElements = new Map(); // reused by id, which keeps the zoom and the WebGL context
let plotlyPromise = null;

function loadPlotly() {
  if (window.Plotly) return Promise.resolve();
  return (plotlyPromise ??= new Promise((onload, reject) => {
    const onerror = () => { plotlyPromise = null; reject(new Error("plotly.js could not be loaded")); };
    document.head.append(createElement("script", { src: "/plotly.js", onload, onerror }));
  }));
}

/** Escape the HTML subset that plotly.js parses in every label. */
const escapeLabel = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** Return the element `id`, which `drawPlots` draws once it is in the document. */
function createPlot(id, traces, layout) {
  if (!plotElements.has(id)) plotElements.set(id, createElement("div.chart", { id }));
  const element = plotElements.get(id);
  element.pendingPlot = { traces, layout };
  return element;
}

async function drawPlots() {
  for (const [id, element] of plotElements) {
    if (!element.isConnected) {
      window.Plotly?.purge(element);
      plotElements.delete(id);
    }
  }
  if (!plotElements.size) return;
  await loadPlotly();
  const style = getComputedStyle(document.body);
  for (const element of plotElements.values()) {
    const { traces, layout } = element.pendingPlot;
    await Plotly.react(element, traces, {
      font: { family: style.fontFamily, color: style.color, size: 12 },
      paper_bgcolor: "#0000",
      plot_bgcolor: "#0000",
      margin: { l: 60, r: 16, t: 16, b: 48 },
      ...layout,
    }, { responsive: true, displaylogo: false, showSendToCloud: false, modeBarButtonsToRemove: ["select2d", "lasso2d", "sendChartToCloud"] });
  }
}

function buildTraces(chart, { label, colour, x, y, low, high }) {
  const common = { name: escapeLabel(label), legendgroup: label };
  if (chart.categories) return [{ ...common, type: "bar", x: x.map(escapeLabel), y, marker: { color: colour } }];
  const mode = chart.hasMarkers || x.length === 1 ? "lines+markers" : "lines";
  const line = { ...common, x, y, mode, line: { color: colour, width: 2 } };
  const edge = { ...common, x, mode: "lines", line: { width: 0 }, showlegend: false, hoverinfo: "skip" };
  return low ? [{ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: `${colour}30` }, line] : [line];
}

function createChartCard(id, title, chart) {
  const buildAxis = (text) => ({ title: { text: escapeLabel(text) }, gridcolor: "#8883", zeroline: false, automargin: true });
  const plot = createPlot(id, chart.series.flatMap((series) => buildTraces(chart, series)), {
    xaxis: { ...buildAxis(chart.xLabel), type: chart.categories ? "category" : "linear" },
    yaxis: { ...buildAxis(chart.yLabel), type: chart.isLog ? "log" : "linear" },
    showlegend: !chart.isLegendHidden,
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    hoverlabel: { namelength: -1 },
    uirevision: [chart.xLabel, chart.yLabel, chart.isLog].join(),
  });
  const filename = chart.yLabel.replace(/\W+/g, "-").replace(/^-|-$/g, "") || "figure";
  const exportFigure = async (format) => {
    if (!IS_SERVED) return Plotly.downloadImage(plot, { format, filename });
    const response = await fetchResponse(`figures/${format}`, { method: "POST", body: JSON.stringify(chart) });
    downloadBlob(`${filename}.${format}`, await response.blob());
  };
  const formats = IS_SERVED ? ["pdf", "svg"] : ["svg"];
  return createCard(title, plot, formats.map((format) => createButton(format.toUpperCase(), () => exportFigure(format).catch(showError))));
}
