// Text from the proxy only ever becomes text nodes. Elements are updated in place, so what is open stays open.

const REFRESH_MS = 2000;
const PATIENCE_MS = 8000;
const SPANS = {
  hour: { name: "the last hour", bucket: "minute" },
  day: { name: "the last day", bucket: "half hour" },
  month: { name: "the last 30 days", bucket: "12 hours" },
};
const OUTCOMES = ["delivered", "transport", "recovered"];
const TOP_RATES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1];
const MARKER = /(<\|[^<>\s]{1,60}\|>|<\uff5c[^<>\s]{1,60}\uff5c>|<\/?(?:think|tool_call)>|\[… [\d,]+ characters …\])/;
// Without any user name and password, which fetch refuses.
const PAGE = location.origin + location.pathname;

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
const replies = (count) => counted(count, "reply", "replies");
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

// Each match of the pattern's one group goes into a `tag`.
function writeMarked(node, text, pattern, tag) {
  node.replaceChildren(...text.split(pattern).map((piece, index) => (index % 2 ? element(tag, piece) : piece)));
}

function writeProse(node, text) {
  writeMarked(node, text, /(?<!`)`([^`]+)`(?!`)/, "code");
}

async function get(path, query) {
  const response = await fetch(`${PAGE}${path}?${new URLSearchParams(query)}`, {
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
  showOverview();
  showChart();
  showCauses();
  showFailures(arrived);
}

async function load() {
  const latest = await get("state", { span });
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
    ? "The proxy no longer lets this browser in. Reload the page."
    : `The proxy is not answering.${paused ? "" : " This page keeps trying."}`;
  const age = state ? ` What you see is from ${clock(state.now, { day: true, exact: true })}.` : "";
  writeOrHide($("#trouble"), what + age);
  document.title = "No answer · swarm proxy";
}

function showOverview() {
  const { total } = state;
  const spanName = SPANS[state.span].name;
  document.title = total.replies ? `${percent(total.failed, total.replies)} failed · swarm proxy` : "swarm proxy";
  write($("#about"), `In front of ${state.upstream} since ${clock(state.started, { day: true })}`);
  writeOrHide($("#notice"), state.notice);
  $("#empty").hidden = total.replies > 0;
  $("#rates").hidden = $("#causes-section").hidden = !total.replies;
  const baseUrl = new URL("../v1", PAGE).href;
  write($("#empty-title"), state.started < state.buckets[0].start ? `No replies in ${spanName}` : "No replies yet");
  write($("#base-url"), baseUrl);
  write($("#try-it"), `swarm run --agents 2 --endpoint '${baseUrl.replaceAll("'", "%27")}'`);
  write($("#failed h2"), `Failed in ${spanName}`);
  for (const name of ["failed", ...OUTCOMES]) {
    write($(`#${name} strong`), percent(total[name], total.replies));
    write($(`#${name} p`), `${number(total[name])} of ${replies(total.replies)}`);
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
  const worst = Math.max(...buckets.map((bucket) => bucket.failed / (bucket.replies || 1)));
  const top = TOP_RATES.find((rate) => rate >= (worst || 0.01));
  const busiest = Math.max(1, ...buckets.map((bucket) => bucket.replies));
  const [bars, volumes] = [columns($("#bars"), OUTCOMES), columns($("#volume"), [""])];
  buckets.forEach((bucket, index) => {
    OUTCOMES.forEach((name, part) => setHeight(bars[index].children[part], bucket[name] / (bucket.replies || 1) / top));
    setHeight(volumes[index].firstChild, bucket.replies / busiest);
  });
  write($("#chart-title"), `Failure rate by ${SPANS[state.span].bucket}`);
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
  const counts = `${number(bucket.failed)} of ${replies(bucket.replies)} failed (${percent(bucket.failed, bucket.replies)})`;
  const saved = bucket.recovered ? `, ${number(bucket.recovered)} recovered` : "";
  write($("#readout"), `${time}: ${bucket.replies ? counts + saved : "no replies"}`);
}

function newCause(cause) {
  const row = fromTemplate("#cause");
  write($(".name", row), cause.cause);
  write($(".meaning", row), cause.meaning);
  write($(".culprit", row), sentence(cause.culprit));
  writeProse($(".remedy", row), cause.remedy);
  writeOrHide($(".commands", row), cause.commands.join("\n"));
  row.open = !causes.size;
  return row;
}

function showCauses() {
  const { total } = state;
  const list = $("#causes");
  writeOrHide($("#no-causes"), total.failed ? null : `No reply failed in ${SPANS[state.span].name}.`);
  const rows = state.causes.map((cause) => {
    if (!causes.has(cause.cause)) causes.set(cause.cause, newCause(cause));
    const row = causes.get(cause.cause);
    write($(".count", row), `${number(cause.failed)} of ${counted(total.failed, "failure", "failures")}`);
    write($(".symptoms", row), cause.symptoms.map(([name, count]) => `${name} (${number(count)})`).join(", "));
    write($(".saved", row), `${number(cause.recovered)} of ${number(cause.failed)}`);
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

function rawNote(failure) {
  if (failure.replayed) return "These are not this reply's tokens. They come from a replay that failed in the same way.";
  if (failure.generated !== null) return failure.generated ? null : "The raw tokens decode to no text.";
  if (!failure.undecoded_tokens) return "No raw tokens came with this reply.";
  return `${counted(failure.undecoded_tokens, "raw token", "raw tokens")} came with this reply, and were not decoded.`;
}

function circumstances(failure) {
  const repairs = failure.repairs.length
    ? ` Repairs: ${failure.repairs.join(", ")}. Request and reply are as they passed between the proxy and the server.`
    : "";
  const saved = failure.recovered ? " The client never saw this failure." : "";
  return `API: ${failure.api}${failure.streamed ? ", streamed" : ""}.${saved}${repairs}`;
}

function newFailure(id, failure) {
  const row = fromTemplate("#failure");
  const { outcome } = failure;
  row.dataset.cause = failure.cause;
  write($("time", row), clock(failure.time, { day: true, exact: true }));
  write($(".name", row), failure.cause);
  write($(".symptom", row), `seen as ${failure.symptom}`);
  write($(".model", row), failure.model);
  $(".model", row).title = failure.model;
  $(".outcome i", row).className = outcome;
  write($(".outcome span", row), outcome === "transport" ? "error or cut" : outcome);
  writeProse($(".evidence", row), failure.evidence);
  write($(".circumstances", row), circumstances(failure));
  write($(".raw-title", row), failure.replayed ? "The model generated, in a replay" : "The model generated");
  writeOrHide($(".raw-note", row), rawNote(failure));
  writeMarked($(".raw", row), failure.generated ?? "", MARKER, "mark");
  $(".raw", row).hidden = !failure.generated;
  write($(".received-title", row), failure.recovered ? "The server sent" : "The client received");
  for (const [name, text] of failure.received) {
    const value = element("dd", "none", "none");
    if (text) {
      value.className = "";
      writeMarked(value, text.trim() ? text : JSON.stringify(text), MARKER, "mark");
    }
    $(".received", row).append(element("dt", name), value);
  }
  writeOrHide($(".command", row), failure.command);
  write($(".command-note", row), failure.command
    ? "This saves the request, prompt and all, and replays it many times on your server. It reads the server's key from OPENAI_API_KEY."
    : `swarm isolate cannot replay requests of the ${failure.api} API.`);
  $(".copy", row).hidden = !failure.command;
  $(".copy", row).onclick = () => copy($(".command", row), $(".copy", row));
  $(".download", row).href = `${PAGE}requests/${id}`;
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
  const reading = [...list.querySelectorAll("[open]")].find(isBeingRead);
  const before = reading?.getBoundingClientRect().top;
  for (const [id, failure] of [...arrived].reverse()) {
    if (!failure) continue;
    failures.set(id, newFailure(id, failure));
    list.prepend(failures.get(id));
  }
  const held = new Map(state.failures.map((each) => [each.id, each.has_request]));
  for (const [id, row] of failures) {
    if (!held.has(id) && !row.open && !isSelected(row)) {
      row.remove();
      failures.delete(id);
    }
    const why = held.has(id) ? "Its request was too large to hold." : "The proxy no longer holds this failure.";
    $(".isolate", row).hidden = !held.get(id);
    writeOrHide($(".gone", row), held.get(id) ? null : `${why} Isolate another of its kind, or the folder of --out.`);
  }
  $("#failures-section").hidden = !failures.size;
  showFiltered();
  // New rows above must not push away the one that is being read.
  if (reading) scrollBy(0, reading.getBoundingClientRect().top - before);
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
    span = button.value;
    for (const other of $("#spans").children) other.setAttribute("aria-pressed", other === button);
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
