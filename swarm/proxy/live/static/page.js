// Text from the proxy only ever becomes text nodes. Elements are updated in place, so what is open stays open.

const REFRESH_MS = 2000;
const PATIENCE_MS = 8000;
const SPANS = {
  hour: { name: "the last hour", bucket: "minute" },
  day: { name: "the last day", bucket: "half hour" },
  month: { name: "the last 30 days", bucket: "12 hours" },
};
const OUTCOME_WORDS = { bad_reply: "bad reply delivered", error: "error delivered", cured: "cured" };
const OUTCOMES = Object.keys(OUTCOME_WORDS);
const TOP_RATES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1];
const MARKER = /(<\|[^<>\s]{1,60}\|>|<\uff5c[^<>\s]{1,60}\uff5c>|<\/?(?:think|tool_call)>|\[… [\d,]+ characters …\])/;
// Without any user name and password, which fetch refuses.
const PAGE = location.origin + location.pathname;
// Without it, the browser has the token as a password.
const TOKEN = new URLSearchParams(location.search).get("token") ?? "";

const causes = new Map();
const failures = new Map();
let span = "hour";
let state = null;
let paused = false;
let pointed = null;
let timer = null;
let round = 0;

const $ = (selector, root = document) => root.querySelector(selector);
const number = (count) => count.toLocaleString("en");
const counted = (count, one, many) => `${number(count)} ${count === 1 ? one : many}`;
const requests = (count) => counted(count, "request", "requests");
const sentence = (clause) => `${clause[0].toUpperCase()}${clause.slice(1)}.`;
const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);

function percent(part, whole) {
  const rate = whole ? (100 * part) / whole : 0;
  if (rate > 99.9 && rate < 100) return ">99.9%";
  return `${rate.toLocaleString("en", rate < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 1 })}%`;
}

function clock(seconds, { day = false, exact = false } = {}) {
  const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (day) Object.assign(parts, { month: "short", day: "numeric" });
  if (exact) parts.second = "2-digit";
  return new Date(seconds * 1000).toLocaleString("en", parts);
}

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Replacing text would drop the reader's selection of it, so that text waits.
function write(node, text) {
  if (node.textContent !== text && !isSelected(node)) node.textContent = text;
}

function writeOrHide(node, text) {
  node.hidden = !text;
  write(node, text ?? "");
}

function writeAll(list, items) {
  while (list.children.length > items.length) list.lastChild.remove();
  items.forEach(([tag, text], index) => write(list.children[index] ?? list.appendChild(element(tag)), text));
}

// Each match of the pattern's one group goes into a `tag`.
function writeMarked(node, text, pattern, tag) {
  node.replaceChildren(...text.split(pattern).map((piece, index) => (index % 2 ? element(tag, piece) : piece)));
}

function writeProse(node, text) {
  writeMarked(node, text, /(?<!`)`([^`]+)`(?!`)/, "code");
}

async function get(path, query) {
  const response = await fetch(`${PAGE}${path}?${new URLSearchParams({ ...query, token: TOKEN })}`, {
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (!response.ok) throw Object.assign(new Error(response.statusText), { status: response.status });
  return response.json();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const { latest, arrived, error } = await load().catch((error) => ({ error }));
  if (mine !== round) return;
  // After a 401, asking again would bring up the browser's password box every few seconds.
  if (error?.status !== 401) timer = setTimeout(refreshIfSeen, REFRESH_MS);
  if (error) return showTrouble(error);
  state = { ...latest, span };
  $("#trouble").hidden = true;
  // Nothing may move the row that is being read: neither new rows above it, nor a page that gets shorter.
  const reading = [...document.querySelectorAll("#failures [open]")].find(isBeingRead);
  const before = reading?.getBoundingClientRect().top;
  if (reading) $(".body", reading).style.minHeight = `${$(".body", reading).offsetHeight}px`;
  showOverview();
  showChart();
  showCauses();
  showFailures(arrived);
  if (reading) scrollBy(0, reading.getBoundingClientRect().top - before);
}

function choose(name) {
  span = name;
  for (const button of $("#spans").children) button.setAttribute("aria-pressed", button.value === name);
}

async function load() {
  let latest = await get("state", { span });
  // The page opens with the shortest span that has traffic.
  for (const longer of state || latest.total.requests || !latest.has_folder ? [] : ["day", "month"]) {
    const other = await get("state", { span: longer });
    if (!other.total.requests) continue;
    latest = other;
    choose(longer);
    break;
  }
  return { latest, arrived: await newFailures(latest.failures) };
}

function refreshIfSeen() {
  if (!document.hidden && !paused) refresh();
}

async function newFailures(listed) {
  const fetched = listed.filter(({ id }) => !failures.has(id)).map(async ({ id }) => {
    try {
      return [id, await get(`failures/${id}`, { page: PAGE })];
    } catch (error) {
      // Newer failures have taken its place since the list was made.
      if (error.status === 404) return [id, null];
      throw error;
    }
  });
  return new Map(await Promise.all(fetched));
}

function showTrouble(error) {
  const what = [401, 403].includes(error.status)
    ? "The proxy no longer takes this token. Open the address that it printed when it started."
    : `The proxy is not answering.${paused ? "" : " This page keeps trying."}`;
  const age = state ? ` What you see is from ${clock(state.now, { day: true, exact: true })}.` : "";
  writeOrHide($("#trouble"), what + age);
  document.title = "No answer · swarm proxy";
}

function showOverview() {
  const { total } = state;
  const spanName = SPANS[state.span].name;
  document.title = total.requests ? `${percent(total.failed, total.requests)} failed · swarm proxy` : "swarm proxy";
  write($("#about"), `In front of ${state.upstreams.map(({ url }) => url).join(", ")}. Showing ${spanName}.`);
  const down = state.upstreams.filter(({ trouble }) => trouble);
  writeOrHide($("#down"), down.map(({ url, trouble }) => `The server at ${url} is down: ${trouble}.`).join("\n"));
  if (down.length) document.title = "Server down · swarm proxy";
  $("#reading").hidden = !state.is_reading_folder;
  const started = `This proxy started on ${clock(state.started, { day: true })}`;
  write($("#reach"), `${started}, ${state.has_folder ? "and also shows what its folder holds" : "and would need --out to show earlier traffic"}.`);
  write($("#first-line"), state.first_line);
  writeAll($("#details"), state.details.map((line) => ["li", line]));
  $("#suspicions-section").hidden = !state.suspicions.length;
  writeAll($("#suspicions"), state.suspicions.flatMap(([name, count, meaning]) => [["dt", `${name} (${number(count)})`], ["dd", meaning]]));
  writeOrHide($("#notice"), state.notice);
  $("#empty").hidden = total.requests > 0;
  $("#rates").hidden = $("#causes-section").hidden = !total.requests;
  const baseUrl = new URL("../v1", PAGE).href;
  write($("#empty-title"), `No requests in ${spanName}`);
  write($("#base-url"), baseUrl);
  write($("#try-it"), `swarm run --agents 2 --endpoint '${baseUrl.replaceAll("'", "%27")}'`);
  for (const name of ["failed", ...OUTCOMES]) {
    write($(`#${name} strong`), percent(total[name], total.requests));
    write($(`#${name} p`), `${number(total[name])} of ${requests(total.requests)}`);
  }
}

function columns(chart, parts) {
  while (chart.children.length > state.buckets.length) chart.lastChild.remove();
  while (chart.children.length < state.buckets.length) {
    chart.appendChild(element("div")).append(...parts.map((part) => element("i", "", part)));
  }
  return chart.children;
}

function setHeight(bar, share) {
  bar.style.height = `${100 * share}%`;
  bar.classList.toggle("some", share > 0);
}

function showChart() {
  const { buckets } = state;
  const worst = Math.max(...buckets.map((bucket) => bucket.failed / (bucket.requests || 1)));
  const top = TOP_RATES.find((rate) => rate >= (worst || 0.01));
  const busiest = Math.max(1, ...buckets.map((bucket) => bucket.requests));
  const [bars, volumes] = [columns($("#bars"), OUTCOMES), columns($("#volume"), [""])];
  buckets.forEach((bucket, index) => {
    OUTCOMES.forEach((name, part) => setHeight(bars[index].children[part], bucket[name] / (bucket.requests || 1) / top));
    setHeight(volumes[index].firstChild, bucket.requests / busiest);
  });
  write($("#chart-title"), `The server's failure rate, by ${SPANS[state.span].bucket}`);
  write($("#top-rate"), percent(top, 1));
  write($("#mid-rate"), percent(top, 2));
  write($("#top-volume"), number(busiest));
  const [first, middle] = $("#times").children;
  write(first, clock(buckets[0].start, { day: state.span !== "hour" }));
  write(middle, clock(buckets[buckets.length / 2].start, { day: state.span !== "hour" }));
  point(pointed);
}

// With null, the readout follows the newest bar.
function point(index) {
  const last = state.buckets.length - 1;
  pointed = index === null ? null : Math.max(0, Math.min(last, index));
  for (const chart of [$("#bars"), $("#volume")]) {
    [...chart.children].forEach((column, each) => column.classList.toggle("pointed", each === pointed));
  }
  const bucket = state.buckets[pointed ?? last];
  const start = clock(bucket.start, { day: state.span !== "hour" });
  const time = (pointed ?? last) === last ? `Since ${start}` : `${start} to ${clock(bucket.start + state.seconds)}`;
  const counts = `${number(bucket.failed)} of ${requests(bucket.requests)} failed (${percent(bucket.failed, bucket.requests)})`;
  const saved = bucket.cured ? `, ${number(bucket.cured)} cured` : "";
  write($("#readout"), `${time}: ${bucket.requests ? counts + saved : "no requests"}`);
}

function newCause(cause) {
  const row = fromTemplate("#cause");
  write($(".name", row), cause.cause);
  write($(".meaning", row), cause.meaning);
  write($(".culprit", row), sentence(cause.culprit));
  row.open = !causes.size;
  return row;
}

function showCauses() {
  const { total } = state;
  const list = $("#causes");
  writeOrHide($("#no-causes"), total.failed ? null : `It failed no request in ${SPANS[state.span].name}.`);
  const rows = state.causes.map((cause) => {
    if (!causes.has(cause.cause)) causes.set(cause.cause, newCause(cause));
    const row = causes.get(cause.cause);
    if (row.dataset.remedy !== cause.remedy) writeProse($(".remedy", row), (row.dataset.remedy = cause.remedy));
    writeOrHide($(".commands", row), cause.commands.join("\n"));
    write($(".count", row), `${number(cause.failed)} of ${counted(total.failed, "failure", "failures")}`);
    write($(".symptoms", row), cause.symptoms.map(([name, count]) => `${name} (${number(count)})`).join(", "));
    write($(".saved", row), `${number(cause.cured)} of ${number(cause.failed)}`);
    for (const name of OUTCOMES) $(`.share .${name}`, row).style.width = `${(100 * cause[name]) / total.failed}%`;
    return row;
  });
  for (const row of [...list.children]) if (!rows.includes(row)) row.remove();
  // Moving a row drops its selection and its focus.
  const mayMove = !isSelected(list) && !list.querySelector(":focus-visible");
  rows.forEach((row, index) => {
    if (!row.isConnected || (mayMove && list.children[index] !== row)) list.insertBefore(row, list.children[index]);
  });
}

function newPanel([title, fields]) {
  const panel = element("div");
  const list = element("dl", "", "received");
  panel.append(element("h4", title));
  for (const [name, text] of fields) {
    const value = name ? element("dd", "none", text ? "" : "none") : element("pre", "", "raw");
    if (text) writeMarked(value, text, MARKER, "mark");
    if (name) list.append(element("dt", name), value);
    else panel.appendChild(value).tabIndex = 0;
  }
  if (list.children.length) panel.append(list);
  return panel;
}

function newStep({ title, note, panels }) {
  const [step, evidence, sides] = [element("li"), element("p", "", "evidence"), element("div", "", "sides")];
  writeProse(evidence, note);
  sides.append(...panels.map(newPanel));
  step.append(element("h3", title), evidence, sides);
  return step;
}

function newFailure(failure) {
  const row = fromTemplate("#failure");
  Object.assign(row.dataset, { cause: failure.cause, time: failure.time, api: failure.api ?? "" });
  write($("time", row), clock(failure.time, { day: true, exact: true }));
  write($(".name", row), failure.cause);
  write($(".symptom", row), `sent as ${failure.symptom}`);
  write($(".model", row), failure.model);
  $(".model", row).title = failure.model;
  $(".outcome i", row).className = failure.outcome;
  write($(".outcome span", row), OUTCOME_WORDS[failure.outcome]);
  $(".steps", row).append(...failure.steps.map(newStep));
  writeOrHide($(".command", row), failure.command);
  write($(".command-note", row), failure.command
    ? "This saves the request as the server got it, prompt and all, and replays it many times on your server. It reads the server's key from OPENAI_API_KEY."
    : `swarm isolate cannot replay requests of the ${failure.api} API.`);
  $(".copy", row).hidden = !failure.command;
  $(".copy", row).onclick = () => copy($(".command", row), $(".copy", row));
  $(".download", row).href = failure.request_url;
  // These failures happen where the output ends.
  row.addEventListener("toggle", () => {
    for (const box of row.querySelectorAll(".raw, .received dd")) box.scrollTop = box.scrollHeight;
  }, { once: true });
  return row;
}

async function copy(command, button) {
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from a page on plain HTTP, unless it is on localhost.
    getSelection().selectAllChildren(command);
    button.textContent = "Selected: now copy it";
  }
  setTimeout(() => (button.textContent = "Copy command"), 2500);
}

function showFailures(arrived) {
  const list = $("#failures");
  for (const [id, failure] of [...arrived].reverse()) {
    if (!failure) continue;
    failures.set(id, newFailure(failure));
    list.insertBefore(failures.get(id), [...list.children].find((row) => row.dataset.time <= failure.time) ?? null);
  }
  const held = new Map(state.failures.map((each) => [each.id, each.has_request]));
  for (const [id, row] of failures) {
    if (!held.has(id) && !row.open && !isSelected(row)) {
      row.remove();
      failures.delete(id);
    }
    const lack = row.dataset.api ? "Its request was too large to hold." : "Its request was not recorded.";
    const why = held.has(id) ? lack : "The proxy no longer holds this failure.";
    $(".isolate", row).hidden = !held.get(id);
    writeOrHide($(".gone", row), held.get(id) ? null : `${why} Isolate another of its kind, or the folder of --out.`);
  }
  $("#failures-section").hidden = !failures.size;
  showFiltered();
}

function isBeingRead(row) {
  const { top, bottom } = row.getBoundingClientRect();
  return row.matches(":hover") || (bottom > 0 && top < innerHeight * (2 / 3));
}

function showFiltered() {
  const filter = $("#filter");
  const present = new Set([...failures.values()].map((row) => row.dataset.cause));
  for (const option of [...filter.options]) {
    if (!present.delete(option.value) && option.value && !option.selected) option.remove();
  }
  for (const cause of present) filter.add(new Option(cause, cause));
  for (const row of failures.values()) row.hidden = Boolean(filter.value) && row.dataset.cause !== filter.value;
}

for (const button of $("#spans").children) {
  button.onclick = () => {
    choose(button.value);
    refresh();
  };
}
$("#pause").onclick = ({ target }) => {
  paused = !paused;
  target.setAttribute("aria-pressed", paused);
  target.textContent = paused ? "Paused" : "Pause";
  refreshIfSeen();
};
for (const chart of [$("#bars"), $("#volume")]) {
  chart.onpointermove = chart.onpointerdown = ({ clientX }) => {
    const { left, width } = chart.getBoundingClientRect();
    point(Math.floor(((clientX - left) / width) * state.buckets.length));
  };
  chart.onpointerleave = ({ pointerType }) => pointerType === "touch" || point(null);
}
$("#bars").onblur = () => point(null);
$("#bars").onkeydown = ({ key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) point((pointed ?? state.buckets.length - 1) + step);
};
$("#filter").onchange = showFiltered;
document.addEventListener("visibilitychange", refreshIfSeen);
refresh();
