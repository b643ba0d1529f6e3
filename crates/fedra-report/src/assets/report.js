// Draws each canvas from its data-chart, and keeps a dashboard's page up to date.
(() => {
  const COLOURS = 11;
  const [RETRY_MS, PATIENCE_MS] = [1000, 8000];
  const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const figure = (value) => Number(value.toPrecision(4)).toLocaleString("en", { maximumSignificantDigits: 4 });

  function dataset(spec, series) {
    const colour = theme(series.reference ? "muted" : `series-${series.colour % COLOURS}`);
    const hasRows = spec.labels.length > 0;
    const data = hasRows ? spec.labels.map(() => null) : series.points.map(([x, y]) => ({ x, y }));
    if (hasRows) series.points.forEach(([value, row]) => (data[row] = value));
    const isSparse = series.points.length <= (spec.range ? 20 : 12) && !series.reference;
    return {
      label: series.name,
      data,
      borderColor: colour,
      backgroundColor: colour,
      borderWidth: spec.kind === "lines" || spec.kind === "square" ? 2 : 0,
      borderDash: series.reference ? [2, 2] : series.colour >= COLOURS ? [8, 3] : [],
      pointRadius: spec.kind === "dots" ? 6 : isSparse && spec.kind !== "areas" ? 3 : 0,
      pointHoverRadius: spec.kind === "dots" ? 7 : 4,
      showLine: spec.kind !== "dots",
      fill: spec.kind === "areas" && "stack",
      clip: spec.ceiling ? 4 : false,
    };
  }

  function scales(spec) {
    const axis = (text) => ({ title: { display: text !== "", text }, grid: { color: theme("rule") }, border: { display: false } });
    const x = { ...axis(spec.x), type: spec.log ? "logarithmic" : "linear", ticks: { maxTicksLimit: 6, maxRotation: 0 } };
    const y = { ...axis(spec.y), ticks: { maxTicksLimit: 6 } };
    if (spec.whole) x.ticks.precision = 0;
    const isPowerOfTen = ({ value }) => Number.isInteger(+Math.log10(value).toFixed(6));
    // An axis that ends with the data has a tick there, which can land on the one before.
    const hasRoom = ({ value }, place, all) => place < 2 || value - all[place - 1].value > 0.6 * (all[1].value - all[0].value);
    x.afterBuildTicks = (scale) => (scale.ticks = scale.ticks.filter(spec.log ? isPowerOfTen : hasRoom));
    x.ticks.callback = y.ticks.callback = (value) => value.toLocaleString("en", { maximumSignificantDigits: 6 });
    if (spec.labels.length > 0) {
      // A long name gets two lines of a third of the chart, and the tooltip has all of it.
      const callback = function (row) {
        const [name, most] = [spec.labels[row], Math.max(22, Math.floor(this.chart.width / 18))];
        const cut = (line) => (line.length > most ? `${line.slice(0, most - 1)}…` : line);
        const space = name.length > most ? name.lastIndexOf(" ", most) : -1;
        return space > 0 ? [name.slice(0, space), cut(name.slice(space + 1))] : cut(name);
      };
      Object.assign(y, { type: "category", offset: true, ticks: { autoSkip: false, color: theme("text"), font: { lineHeight: 1 }, callback } });
      y.grid.display = spec.kind === "dots";
    }
    const [min, max] = spec.range ?? [0, 1];
    const square = min === 0 ? { min, max } : { suggestedMin: min, suggestedMax: max };
    const bounds = {
      lines: [spec.log ? {} : { min: 0, bounds: "data" }, spec.ceiling ? { max: spec.ceiling } : {}],
      square: [square, square],
      areas: [{ bounds: "data" }, { min: 0, stacked: true, ticks: { precision: 0 } }],
      shares: [{ stacked: true, max: 100 }, { stacked: true }],
      dots: [spec.series.some(({ points }) => points.some(([value]) => value === 0)) ? {} : { grace: "10%" }, {}],
      bars: [{}, {}],
    }[spec.kind];
    return { x: { ...x, ...bounds[0] }, y: { ...y, ...bounds[1] } };
  }

  function draw(canvas) {
    const spec = JSON.parse(canvas.dataset.chart);
    const [hasRows, names] = [spec.labels.length > 0, spec.series.map((series) => series.name)];
    const label = ({ dataset, parsed }) => `${dataset.label}: ${figure(hasRows ? parsed.x : parsed.y)}`;
    const title = ([item]) => (hasRows ? spec.labels[item.dataIndex] : `${figure(item.parsed.x)} ${spec.x}`);
    // The seeds of one setting share a name, and so an entry in the legend.
    const toggle = (_, item, { chart }) => {
      names.forEach((name, index) => name === item.text && chart.setDatasetVisibility(index, item.hidden));
      chart.update();
    };
    const legend = {
      display: spec.legend,
      align: "start",
      onClick: toggle,
      labels: { boxWidth: 10, boxHeight: 10, filter: (item) => names.indexOf(item.text) === item.datasetIndex },
    };
    Chart.getChart(canvas)?.destroy();
    new Chart(canvas, {
      type: spec.kind === "bars" || spec.kind === "shares" ? "bar" : "line",
      data: { labels: hasRows ? spec.labels : undefined, datasets: spec.series.map((series) => dataset(spec, series)) },
      options: {
        animation: false,
        locale: "en",
        maintainAspectRatio: false,
        layout: { padding: { top: 6, right: 8 } },
        indexAxis: hasRows ? "y" : "x",
        interaction: { mode: "nearest", intersect: false },
        scales: scales(spec),
        plugins: { legend, tooltip: { callbacks: { label, title } } },
      },
    });
  }

  function drawAll(part) {
    Chart.defaults.color = theme("muted");
    Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    part.querySelectorAll("canvas").forEach(draw);
  }

  // Drawing changes a section, so each is compared with the markup that it came from.
  const main = document.querySelector("main");
  const sources = new WeakMap([...main.children].map((part) => [part, part.outerHTML]));

  function show(markup) {
    const fresh = document.createElement("template");
    fresh.innerHTML = markup;
    const before = [...main.children];
    const after = [...fresh.content.children].map((part) => {
      sources.set(part, part.outerHTML);
      return before.find((old) => sources.get(old) === part.outerHTML) ?? part;
    });
    for (const old of before.filter((part) => !after.includes(part))) {
      old.querySelectorAll("canvas").forEach((canvas) => Chart.getChart(canvas)?.destroy());
      old.remove();
    }
    after.forEach((part, place) => main.children[place] !== part && main.insertBefore(part, main.children[place] ?? null));
    after.filter((part) => !before.includes(part)).forEach(drawAll);
  }

  // The server paces the answers, since a browser slows the timers of a hidden tab.
  async function follow() {
    while (document.querySelector("[data-live]")) {
      const asked = fetch("next", { signal: AbortSignal.timeout(PATIENCE_MS) });
      const markup = await asked.then((answer) => (answer.ok ? answer.text() : null)).catch(() => null);
      document.body.classList.toggle("stale", markup === null && !document.querySelector("[data-stopped]"));
      if (markup !== null) show(markup);
      else await new Promise((resume) => setTimeout(resume, RETRY_MS));
    }
  }

  // Paper has light colours, and nothing to click on.
  addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((part) => (part.open = true)));
  matchMedia("print").addEventListener("change", () => drawAll(main));
  drawAll(main);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawAll(main));
  follow();
})();
