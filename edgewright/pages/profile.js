const TINTS = {
  read: "#f0abfc", features: "#06b6d4", tokenize: "#06b6d4", encode: "#7c3aed", prefill: "#7dabf8", decode: "#2563eb",
  choose: "#db2777", detokenize: "#0e7490",
  backbone: "#a16207", "feed-forward": "#0d9488", "self-attention": "#f59e0b", attention: "#f59e0b",
  "cross-attention": "#e4572e", head: "#64748b", embedding: "#84cc16", other: "#b4bcc9",
};
const BLUE = TINTS.decode;
const tint = (name) => TINTS[name] ?? TINTS.other;
const place = (name) => Object.keys(TINTS).indexOf(name);
const decimals = (value) => (value ? Math.min(3, Math.max(0, 2 - Math.floor(Math.log10(value)))) : 0);
const figure = (value, digits = decimals(value)) =>
  value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const duration = (ms) => (ms < 1000 ? `${figure(ms)} ms` : `${figure(ms / 1000)} s`);
const size = (bytes) => (bytes < 1e9 ? `${figure(bytes / 1e6)} MB` : `${figure(bytes / 1e9)} GB`);
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const card = (title, ...children) => el("section.card", {}, el("h2", {}, title), children);
const state = { chosen: 0, stage: "all" };

/** A Map from each value of `key` to the operators that have it. */
const grouped = (operators, key) => Map.groupBy(operators, (operator) => operator[key]);
const time = (operators) => sum(operators.map((operator) => operator.ms));
const times = (operators, key) => [...grouped(operators, key)]
  .map(([name, some]) => [name, time(some)])
  .sort((a, b) => place(a[0]) - place(b[0]));

/** Parts side by side, as wide as their share of `whole`: each is [name, ms], or [name, any value, colour]. */
function stack(kind, parts, whole) {
  const piece = ([name, value, colour]) => el("span", {
    style: `flex: ${value / whole} 0 0; background: ${colour ?? tint(name)}`,
    title: colour ? name : `${name}: ${duration(value)}`,
  });
  return el(`div.${kind}`, {}, parts.map(piece));
}

const legend = (parts, whole) =>
  el("div.legend", {}, parts.map(([name, ms]) =>
    el("span", {}, el("i", { style: `background: ${tint(name)}` }), name,
      whole && el("span.faint", {}, ` ${duration(ms)}`, ms > 0.01 * whole && ` · ${percent(ms / whole)}`))));

/** A row for each [label, parts, figure, note], all on one scale. */
function bars(rows) {
  const most = largest(rows.map(([, parts]) => sum(parts.map((part) => part[1]))));
  return el("div.bars", {}, rows.map(([label, parts, text, note]) =>
    [el("span", {}, label), stack("stack", parts, most), el("span", {}, text), el("span.faint", {}, note)]));
}

const speed = (one) => [
  [one.times_real_time, "times real time"],
  [one.new_tokens_per_second, "new tokens a second"],
  [one.inputs_per_second, "inputs a second"],
].find(([rate]) => rate);

function tiles(one) {
  const tile = (label, value, note) =>
    el("div.card", {}, el("span.faint", {}, label), el("b", {}, value), el("span.faint", {}, note));
  const [rate, unit] = speed(one);
  return el("div.tiles", {},
    Object.entries(DATA.latencies).filter(([name]) => one[name]).map(([name, title]) =>
      tile(`${title}, p50`, duration(one[name].p50), `p90 ${duration(one[name].p90)}`)),
    tile("Throughput", figure(rate), unit),
    one.peak_memory_bytes && tile("Peak memory", size(one.peak_memory_bytes),
      one.cache_bytes ? `KV cache ${size(one.cache_bytes)}` : "of the process"),
    tile("Load", duration(one.load_ms), `first request ${duration(one.first_request_ms)}`));
}

function histogram(title, { samples, p50, p90, p99 }, width) {
  const [height, count] = [84, Math.round(width / (samples.length < 48 ? 14 : 7))];
  const least = samples.reduce((a, b) => Math.min(a, b)), most = Math.min(largest(samples), p99 + (p99 - least) / 2);
  const margin = 0.04 * (most - least) + 0.005 * p50, [low, high] = [Math.max(0, least - margin), most + margin];
  const x = (ms) => ((ms - low) / (high - low)) * width, bins = range(count).fill(0);
  for (const ms of samples) bins[Math.min(count - 1, Math.floor((x(ms) / width) * count))]++;
  const peak = largest(bins), beyond = samples.filter((ms) => ms > high).length;
  const bar = (found, at) => {
    const tall = found && Math.max(2, (height * found) / peak);
    const box = { x: (at * width) / count, y: 4 + height - tall, width: width / count - 1, height: tall };
    return el("rect", { ...box, rx: 1, fill: BLUE, opacity: 0.85 }, el("title", {}, `${found} samples`));
  };
  return card([title, el("span.faint", {}, ` · ${figure(samples.length, 0)} samples`)],
    el("svg", { viewBox: `0 0 ${width} ${height + 20}` }, bins.map(bar),
      el("line", { x1: 0, x2: width, y1: height + 4, y2: height + 4 }),
      [p50, p90, p99].map((ms) => el("line.mark", { x1: x(ms), x2: x(ms), y1: 0, y2: height + 4 })),
      el("text", { y: height + 18 }, duration(low)),
      el("text", { x: width, y: height + 18, "text-anchor": "end" }, duration(high), beyond > 0 && " and more")),
    el("p.note", {}, `p50 ${duration(p50)} · p90 ${duration(p90)} · p99 ${duration(p99)}`));
}

function layers(operators) {
  const rank = ([layer]) => {
    const words = layer.split(" "), last = words.at(-1);
    const within = { stem: -1, embedding: -1, head: 999 }[last] ?? (/^\d+$/.test(last) ? +last : 998);
    return 1e4 * ["backbone", "encoder", "decoder"].indexOf(words[0]) + within;
  };
  const groups = [...grouped(operators, "layer")].sort((a, b) => rank(a) - rank(b));
  const [width, height, left] = [520, 200, 58];
  const step = (width - left) / groups.length, peak = largest(groups.map(([, some]) => time(some)));
  const unit = 10 ** Math.floor(Math.log10(peak)), most = unit * [1.5, 2, 3, 4, 6, 8, 10].find((n) => n * unit >= peak);
  const every = Math.ceil(18 / step), y = (ms) => 8 + height * (1 - ms / most);
  const column = ([layer, some], at) => {
    let below = 0;
    const [, stackName, short] = layer.match(/^(\w+) (?:layer |stage )?(.*)/), middle = left + (at + 0.5) * step;
    const numbered = /^\d+$/.test(short), opens = !groups[at - 1]?.[0].startsWith(stackName);
    return el("g", {},
      times(some, "part").map(([part, ms]) => {
        const box = { x: middle - 0.42 * step, width: 0.84 * step, y: y((below += ms)), height: (height * ms) / most };
        return el("rect", { ...box, fill: tint(part) }, el("title", {}, `${layer}, ${part}: ${duration(ms)}`));
      }),
      numbered && short % every === 0 && el("text", { x: middle, y: height + 22, "text-anchor": "middle" }, short),
      opens && el("text", { x: middle - 0.42 * step, y: height + 37 }, `${stackName} →`));
  };
  const level = (ms) => [
    el("line", { x1: left, x2: width, y1: y(ms), y2: y(ms) }),
    el("text", { x: left - 4, y: y(ms) + 4, "text-anchor": "end" }, `${+ms.toPrecision(2)} ms`),
  ];
  return card("By layer",
    el("svg", { viewBox: `0 0 ${width} ${height + 42}` }, [0, most / 2, most].map(level), groups.map(column)),
    legend(times(operators, "part")));
}

function operatorCards(one) {
  const stages = times(one.operators, "stage").map(([name]) => name);
  const stage = stages.includes(state.stage) ? state.stage : "all";
  const operators = one.operators.filter((operator) => stage === "all" || operator.stage === stage);
  const kinds = [...grouped(operators, "kind")].sort((a, b) => time(b[1]) - time(a[1])).map(([kind, some]) => [
    el("span", { title: [...new Set(some.flatMap((operator) => operator.types))].join(", ") }, kind),
    times(some, "part"),
    duration(time(some)),
    percent(time(some) / time(operators)),
  ]);
  const options = ["all", ...stages].map((name) => [name, name]);
  return el("div.cards", {},
    card("By operator",
      stages.length > 1 && el("div.bar", {}, choices("Stage", options, stage, (stage) => show({ stage }), true)),
      bars(kinds),
      el("p.note", {}, "Shares are from a further run, with the operator profiler on.")),
    layers(operators));
}

function limit({ bytes_per_token, bytes_per_second, bandwidth, share_of_limit }) {
  const row = (label, speed, colour, note) => [label, [[label, speed, colour]], `${size(speed)}/s`, note];
  const chart = bandwidth && bars([
    row("decoding reads", bytes_per_second, BLUE, percent(share_of_limit)),
    row("memory can give", bandwidth, tint("other"), ""),
  ]);
  return card("How near decoding is to the machine's limit", chart,
    el("p.note", {}, `A token reads ${size(bytes_per_token)} of weights and KV cache. `,
      "Near the limit, only fewer bytes help: a smaller model, int4, or a batch that shares each pass."));
}

function comparison() {
  const rate = (one) => speed(one)[0], [first] = DATA.cases;
  const rows = (parts, value, text) => DATA.cases.map((one, at) =>
    [DATA.names[at], parts(one), text(value(one)), `${(value(one) / value(first)).toFixed(2)}×`]);
  const speeds = bars(rows((one) => [["", rate(one), BLUE]], rate, figure));
  return el("div.cards", {},
    card("A mean request", bars(rows((one) => Object.entries(one.stages), (one) => one.request.mean, duration)),
      legend(Object.entries(first.stages))),
    card(`Throughput, ${speed(first)[1]}`, speeds));
}

function table() {
  const rows = DATA.tables.map(([title, rows]) => [
    el("tr", {}, el("th", { colspan: DATA.names.length + 1 }, title)),
    rows.map(([label, cells]) => el("tr", {}, el("th", { scope: "row" }, label), cells.map((c) => el("td", {}, c)))),
  ]);
  const heading = (name) => el("th", {}, name.split(", ").map((words) => el("div", {}, words)));
  const head = el("tr", {}, el("th"), DATA.names.map(heading));
  return el("details.card", {}, el("summary", {}, "All figures"), el("table", {}, head, rows));
}

function show(changes) {
  Object.assign(state, changes);
  const one = DATA.cases[state.chosen], stages = Object.entries(one.stages), several = DATA.cases.length > 1;
  const counted = (count, word) => count && `${Math.round(count)} ${word}${Math.round(count) === 1 ? "" : "s"}`;
  const length = counted(one.input_tokens, "token") || counted(one.input_seconds, "second");
  const setting = [
    counted(one.batch, "input") + (length ? ` of ${length}` : ""), counted(one.new_tokens, "new token"),
    `${one.precision} on ${one.device}`, counted(one.threads, "thread"),
  ];
  const timed = Object.entries(DATA.latencies).filter(([name]) => one[name]);
  const cases = choices("Case", [...DATA.names.entries()], state.chosen, (chosen) => show({ chosen }));
  redraw(main,
    several && [comparison(), el("div", {}, cases)],
    tiles(one),
    card(["Where the time goes", el("span.faint", {}, ` · ${setting.filter(Boolean).join(", ")}`)],
      stack("stack.wide", stages, one.request.mean), legend(stages, one.request.mean)),
    one.operators.length > 0 && operatorCards(one),
    el("div.cards", {},
      timed.map(([name, title]) => histogram(title, one[name], Math.max(330, main.clientWidth / timed.length - 46)))),
    one.decoding && limit(one.decoding),
    figures);
}

const main = el("main"), figures = table();
document.body.append(
  el("header", {}, el("div.brand", {}, "Edgewright profile"), el("h1", {}, DATA.title),
    el("p.faint", {}, [DATA.task, DATA.load, DATA.machine].join(" · ")),
    DATA.verdicts.map((words, at) => el(DATA.budget[at].kept ? "p.verdict.kept" : "p.verdict", {}, words))),
  main);
show({});
