// A sweep: the best trial's command, parallel coordinates, parameter importance and the trials.

const formatParameter = (value) => (typeof value === "number" && !Number.isInteger(value) ? formatNumber(value) : String(value));

function buildDimension({ name, isLog, choices }, trials) {
  const values = trials.map((trial) => trial.parameters[name]), label = escapeLabel(name);
  if (choices) {
    return {
      label,
      values: values.map((value) => choices.indexOf(value)),
      range: [-0.2, choices.length - 0.8],
      tickvals: [...choices.keys()],
      ticktext: choices.map(formatParameter), // plotly.js does not parse these as HTML
    };
  }
  if (!isLog) return { label, values };
  const logs = values.map(Math.log10), low = Math.min(...logs), high = Math.max(...logs);
  const tickvals = [0, 1, 2, 3, 4].map((tick) => low + ((high - low) * tick) / 4);
  return { label, values: logs, tickvals, ticktext: tickvals.map((value) => (10 ** value).toExponential(1)) };
}

function createParallelCoordinates(sweep, trials) {
  const values = trials.map((trial) => trial.value);
  return createPlot("parallel-coordinates", [{
    type: "parcoords",
    dimensions: [...sweep.parameters.map((parameter) => buildDimension(parameter, trials)), { label: escapeLabel(sweep.metric), values }],
    line: { color: values, colorscale: [[0, "#0b63ce"], [0.5, "#6cc0a8"], [1, "#e69f00"]], reversescale: sweep.isHigherBetter },
  }], { margin: { l: 90, r: 70, t: 56, b: 24 } });
}

async function renderSweep() {
  const sweep = await fetchCollectionData("sweep");
  const completed = sweep.trials.filter((trial) => trial.state === "complete" && trial.value !== null);
  const importances = Object.entries(sweep.importances), names = sweep.parameters.map(({ name }) => name);
  const sign = sweep.isHigherBetter ? -1 : 1;
  const ranked = completed.toSorted((a, b) => sign * (a.value - b.value));
  const trialRows = [...ranked, ...sweep.trials.filter((trial) => !completed.includes(trial))].map((trial) => [
    String(trial.number),
    [trial.state, trial.error && createElement("small", {}, trial.error)],
    trial.value === null ? "–" : formatNumber(trial.value),
    ...names.map((name) => (name in trial.parameters ? formatParameter(trial.parameters[name]) : "–")),
  ]);
  const categories = importances.map(([name]) => name);
  return [
    sweep.best
      ? createCard(`Best: trial ${sweep.best.number}`, createElement("pre", { id: "command" }, sweep.best.command), createCopyButton(sweep.best.command))
      : createNote("No trial has completed yet."),
    completed.length > 0 && createCard("Completed trials. The best are blue; drag along an axis to filter", createParallelCoordinates(sweep, completed)),
    createElement("div.grid", {},
      importances.length > 0 && createChartCard("importance-chart", `Parameter importance, from ${completed.length} trials`, {
        xLabel: "", yLabel: "Importance", categories, isLegendHidden: true,
        series: [{ label: "importance", colour: COLOURS[0], x: categories, y: importances.map(([, value]) => value) }],
      }),
      createCard("Trials", createTable(["Trial", "State", sweep.metric, ...names], trialRows, "text"))),
  ];
}
