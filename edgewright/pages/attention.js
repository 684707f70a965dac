const KINDS = { encoder: "Encoder", decoder: "Decoder (masked)", cross: "Cross-attention" };
const VIEWS = { heads: "Heads", grid: "Grid", neurons: "Neurons" };
const HUES = [
  [37, 99, 235], [234, 88, 12], [22, 163, 74], [220, 38, 38], [147, 51, 234], [8, 145, 178],
  [219, 39, 119], [161, 98, 7], [79, 70, 229], [101, 163, 13], [13, 148, 136], [100, 116, 139],
];
const TALLEST_CANVAS = 16000;
const hue = (index) => HUES[index % HUES.length];
const colour = (rgb, alpha = 1) => `rgb(${rgb.join(" ")} / ${alpha})`;
const percent = (weight) => `${(100 * weight).toFixed(weight < 0.995 ? 1 : 0)}%`;

function numbers(text, Type) {
  const characters = atob(text), bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return new Type(bytes.buffer);
}

/** A function that gives a row of one head's matrix. */
function unpacked({ codes, steps }, rows, width) {
  const all = numbers(codes, Int16Array);
  return (head, row) => {
    const start = (head * rows + row) * width;
    return Array.from(all.subarray(start, start + width), (code) => code * steps[head]);
  };
}

function opened(map) {
  const [rows, columns] = [map.queries.length, map.keys.length], weights = numbers(map.weights, Uint16Array);
  const query = unpacked(map.query, rows, map.size), key = unpacked(map.key, columns, map.size);
  const code = (layer, head, i, j) => weights[((layer * map.heads + head) * rows + i) * columns + j];
  return {
    ...map,
    rows,
    columns,
    hidden: (...place) => code(...place) === DATA.hidden,
    weight: (layer, head, i, j) => (code(layer, head, i, j) % DATA.hidden) / (DATA.hidden - 1),
    query: (layer, head, i) => query(layer * map.heads + head, i),
    key: (layer, head, j) => key(layer * map.keyHeads + Math.floor((head * map.keyHeads) / map.heads), j),
    bias: map.bias && unpacked(map.bias, rows, columns),
  };
}

const MAPS = Object.fromEntries(Object.entries(DATA.maps).map(([kind, map]) => [kind, opened(map)]));
// `layer` is a place in the map's layers. A `head` of "all" overlays them, and a `token` of null shows every line.
const state = { kind: MAPS.cross ? "cross" : Object.keys(MAPS)[0], view: "heads", layer: 0, head: "all", token: null };

/** A canvas of one pixel a cell; `paint` gives a cell's colour and strength. */
function cells(rows, columns, paint) {
  const canvas = el("canvas.cells", { width: columns, height: rows }), image = new ImageData(columns, rows);
  for (let i = 0; i < rows; i++) {
    for (let j = 0; j < columns; j++) {
      const [rgb, strength] = paint(i, j);
      image.data.set(rgb, 4 * (i * columns + j));
      image.data[4 * (i * columns + j) + 3] = 255 * strength;
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** A map's weights as a picture, with the heaviest at full strength. Masked cells are grey. */
function heat(map, layer, weight, tint) {
  const peak = largest(range(map.rows).map((i) => largest(range(map.columns).map((j) => weight(i, j)))));
  return cells(map.rows, map.columns, (i, j) =>
    (map.hidden(layer, 0, i, j) ? [HUES.at(-1), 0.1] : [tint, (weight(i, j) / peak) ** 0.8]));
}

function tokenButton(map, i, pressed, events = {}) {
  const onclick = () => show({ token: state.view === "heads" && state.token === i ? null : i });
  const attributes = { id: `token-${i}`, title: map.queries[i], "aria-pressed": pressed, onclick, ...events };
  return el("button.token", attributes, map.queries[i]);
}

function headView(map) {
  const heads = state.head === "all" ? range(map.heads) : [state.head], tint = hue(heads[0]);
  const mean = (i, j) => sum(heads.map((head) => map.weight(state.layer, head, i, j))) / heads.length;
  const row = Math.max(map.rows, map.columns) > 24 ? 20 : 30, height = row * Math.max(map.rows, map.columns);
  const width = 220, sharp = Math.min(2, TALLEST_CANVAS / height);
  const size = { width: width * sharp, height: height * sharp, style: `width: 100%; height: ${height}px` };
  const canvas = el("canvas", size), pen = canvas.getContext("2d");
  const keys = map.keys.map((name) => el("div.key", { title: name }, name)), weights = keys.map(() => el("div.weight"));
  pen.scale(sharp, sharp);
  pen.lineWidth = 2;

  function trace(token) {
    pen.clearRect(0, 0, width, height);
    for (const i of token === null ? range(map.rows) : [token]) {
      for (const head of heads) {
        for (let j = 0; j < map.columns; j++) {
          const weight = map.weight(state.layer, head, i, j);
          if (weight < 0.02) continue;
          const strength = Math.min(1, (1.8 * weight) / (token === null ? Math.sqrt(heads.length) : 1));
          const [from, to] = [(i + 0.5) * row, (j + 0.5) * row];
          pen.strokeStyle = colour(hue(head), strength);
          pen.beginPath();
          pen.moveTo(0, from);
          pen.bezierCurveTo(0.4 * width, from, 0.6 * width, to, width, to);
          pen.stroke();
        }
      }
    }
    keys.forEach((key, j) => {
      const weight = token === null || map.hidden(state.layer, 0, token, j) ? null : mean(token, j);
      key.style.background = colour(tint, 0.6 * weight);
      weights[j].textContent = weight === null ? "" : percent(weight);
    });
  }

  trace(state.token);
  const hover = (i) => ({ onpointerenter: () => trace(i), onpointerleave: () => trace(state.token) });
  const tokens = range(map.rows).map((i) => tokenButton(map, i, i === state.token, hover(i)));
  const columns = [el("div", {}, tokens), canvas, el("div", {}, keys), el("div", {}, weights)];
  const title = `Layer ${map.layers[state.layer]}, ${state.head === "all" ? "all heads" : `head ${state.head}`}`;
  const meaning = state.kind === "cross"
    ? "The answer reads the source."
    : "The left column reads the right.";
  return el("div.pair", {},
    el("section.card", {}, el("h2", {}, title), el("div.lines", { style: `--row: ${row}px` }, columns),
      el("p.hint", {}, `${meaning} Point at a token, or click to hold it.`)),
    el("section.card", {}, el("h2", {}, heads.length > 1 ? "Mean of the heads" : "Weights"), matrix(map, mean, tint)));
}

function matrix(map, weight, tint) {
  const longest = Math.max(map.rows, map.columns), named = longest <= 40;
  const cell = Math.min(36, (named ? 390 : 480) / longest), font = Math.min(12, cell);
  const [left, top, width, height] = [named ? 88 : 1, named ? 80 : 1, cell * map.columns, cell * map.rows];
  const short = (name) => ([...name].length > 11 ? `${[...name].slice(0, 10).join("")}…` : name);
  const usual = "Each row sums to 100%. Point at a cell to read it.", hint = el("p.hint", {}, usual);
  const canvas = heat(map, state.layer, weight, tint);
  canvas.style.cssText = `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`;
  canvas.onpointerleave = () => (hint.textContent = usual);
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const within = (offset, count) => Math.max(0, Math.min(count - 1, Math.floor(offset / cell)));
    const [i, j] = [within(offsetY, map.rows), within(offsetX, map.columns)];
    const value = map.hidden(state.layer, 0, i, j) ? "masked" : percent(weight(i, j));
    hint.textContent = `${map.queries[i]} → ${map.keys[j]}: ${value}`;
  };
  const rowName = (name, i) =>
    el("text", { x: left - 6, y: top + (i + 0.5) * cell + font / 3, "text-anchor": "end" }, short(name));
  const columnName = (name, j) => {
    const upright = /^[\p{Script=Han}\p{P}]$/u.test(name), x = left + (j + 0.5) * cell;
    const turned = { transform: `translate(${x + font / 3} ${top - 5}) rotate(${cell < 22 ? -90 : -60})` };
    return el("text", upright ? { "text-anchor": "middle", x, y: top - 6 } : turned, short(name));
  };
  const labels = el("svg", { width: left + width + 28, height: top + height, "font-size": font },
    named && [map.queries.map(rowName), map.keys.map(columnName)]);
  return [el("div.matrix", { style: `width: ${left + width + 28}px` }, canvas, labels), hint];
}

function gridView(map) {
  const thumbnail = (layer, head) =>
    el("button", {
      id: `map-${layer}-${head}`,
      title: `Layer ${map.layers[layer]}, head ${head}`,
      onclick: () => show({ view: "heads", layer, head }),
    }, heat(map, layer, (i, j) => map.weight(layer, head, i, j), hue(head)));
  return el("section.card", {},
    el("div.all", { style: `grid-template-columns: max-content repeat(${map.heads}, minmax(36px, 104px))` },
      el("span"), range(map.heads).map((head) => el("span", {}, `Head ${head}`)),
      map.layers.map((name, layer) =>
        [el("span", {}, `Layer ${name}`), range(map.heads).map((head) => thumbnail(layer, head))])),
    el("p.hint", {}, "In each square, a row is a token that reads, and a column one that is read. Click to open it."));
}

function neuronView(map) {
  const { layer, head } = state, token = state.token ?? Math.min(1, map.rows - 1);
  const queries = range(map.rows).map((i) => map.query(layer, head, i));
  const keys = range(map.columns).map((j) => map.key(layer, head, j));
  const products = keys.map((key) => key.map((value, at) => value * queries[token][at]));
  const bias = map.bias && map.bias(head, token);
  const strips = (vectors) => {
    const peak = largest(vectors.flat().map(Math.abs)) || 1;
    return vectors.map((vector) =>
      cells(1, map.size, (_, at) => [hue(vector[at] > 0 ? 0 : 1), (Math.abs(vector[at]) / peak) ** 0.7]));
  };
  const [queryStrips, keyStrips, productStrips] = [queries, keys, products].map(strips);
  queryStrips.forEach((strip, i) => strip.classList.toggle("dim", i !== token));
  const figure = (kind, value) => el(`div.weight.${kind}`, {}, value.toFixed(2));
  const titles = ["", "Query q", "Key k", "q × k", "q · k", ...(bias ? ["Bias"] : []), "Softmax", ""];
  const blanks = (count) => range(count).map(() => el("span"));

  function reading(j) {
    const name = el("div.key", { title: map.keys[j] }, map.keys[j]), weight = map.weight(layer, head, token, j);
    if (map.hidden(layer, head, token, j)) {
      [keyStrips[j], name].forEach((node) => node.classList.add("dim"));
      return [keyStrips[j], blanks(titles.length - 5), el("div.weight.softmax", {}, "masked"), name];
    }
    const bar = el("i", { style: `width: ${100 * weight}%` });
    return [
      keyStrips[j], productStrips[j], figure("dot", sum(products[j])), bias && figure("bias", bias[j]),
      el("div.share", {}, bar, el("div.weight.softmax", {}, percent(weight))), name,
    ];
  }

  const rows = range(Math.max(map.rows, map.columns)).map((at) => [
    at < map.rows ? [tokenButton(map, at, at === token), queryStrips[at]] : blanks(2),
    at < map.columns ? reading(at) : blanks(titles.length - 2),
  ]);
  const formula = `softmax(${+map.scale[layer].toPrecision(3)} × q · k${bias ? " + bias" : ""})`;
  return el("section.card", {},
    el("h2", {}, `Layer ${map.layers[layer]}, head ${head}: how “${map.queries[token]}” weighs each token`),
    el("div.neurons", { style: `--row: 26px; --numbers: ${bias ? 2 : 1}` }, titles.map((t) => el("h2", {}, t)), rows),
    el("p.hint", {}, `A weight is ${formula}, over ${map.size} neurons: blue above zero, orange below. `,
      "Click a token on the left to follow it."));
}

function show(changes) {
  Object.assign(state, changes);
  const map = MAPS[state.kind], overlays = state.view !== "neurons";
  state.layer = Math.min(state.layer, map.layers.length - 1);
  if (state.head >= map.heads || (state.head === "all" && !overlays)) state.head = 0;
  const heads = choices("Head", [...(overlays ? [["all", "All"]] : []), ...range(map.heads).map((h) => [h, h])],
    state.head, (head) => show({ head }), true);
  heads.classList.add("heads");
  range(map.heads).forEach((h) => heads.querySelector(`#Head-${h}`).style.setProperty("--head", colour(hue(h))));
  const kinds = Object.keys(MAPS).map((kind) => [kind, KINDS[kind]]);
  redraw(main,
    el("div.bar", {},
      choices("View", Object.entries(VIEWS), state.view, (view) => show({ view })),
      kinds.length > 1 && choices("Kind", kinds, state.kind, (kind) => show({ kind, token: null }))),
    state.view !== "grid" && el("div.bar", {},
      choices("Layer", [...map.layers.entries()], state.layer, (layer) => show({ layer }), true), heads),
    { heads: headView, grid: gridView, neurons: neuronView }[state.view](map));
}

const main = el("main");
document.body.append(
  el("header", {}, el("div.brand", {}, "Edgewright attention"), el("h1", {}, DATA.model),
    el("p.said", {}, DATA.text, DATA.answer !== null && [el("span.faint", {}, "→"), DATA.answer])),
  main);
show({});
