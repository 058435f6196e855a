"use strict";

// The node treats a timeout as a released dead-man control, so the input is sent repeatedly.
const SEND_INTERVAL_MS = 20;
const RETRY_INTERVAL_MS = 40;
const REQUEST_TIMEOUT_MS = 1000;
const CAMERA_INTERVAL_MS = 60;
const CAMERA_RETRY_INTERVAL_MS = 500;
// The keys for the positive and the negative direction of x, y, z, roll, pitch and yaw.
const AXIS_KEYS = ["WS", "AD", "RF", "LJ", "IK", "QE"];
const GRIPPER_EVENTS = { KeyO: "open", KeyC: "close" };
const ACTIVATION_KEYS = ["Enter", "NumpadEnter", "Space"];
const DEAD_MAN_KEYS = ["ShiftLeft", "ShiftRight"];
const LABEL_BUTTON_IDS = ["success", "failure"];

const getElement = (id) => document.getElementById(id);
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const eventButtons = [...document.querySelectorAll("[data-event]")];
const tabId = crypto.randomUUID();
const pressedControls = new Set(); // key codes and button IDs
let pendingEvents = [];
let isStopPending = false; // until the node has responded to a request that carried it
let requestController = null;

function createElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function sendEvent(event) {
  if (event === "stop") {
    isStopPending = true;
    requestController?.abort(); // a stalled request must not delay it
  } else {
    pendingEvents.push(event);
  }
}

function handleKeyDown(keyEvent) {
  const { code } = keyEvent;
  if ((keyEvent.ctrlKey || keyEvent.metaKey || keyEvent.altKey) && code !== "Escape") {
    pressedControls.clear();
    return;
  }
  // On a focused button, Enter and Space activate that button and not their shortcuts.
  const focusedButton = ACTIVATION_KEYS.includes(code) ? keyEvent.target.closest?.("button") : null;
  const button = focusedButton ?? eventButtons.find((candidate) => candidate.dataset.key === code);
  const event = GRIPPER_EVENTS[code] ?? button?.dataset.event;
  if (event || focusedButton || code === "Space") keyEvent.preventDefault();
  if (keyEvent.repeat) return;
  if (event) sendEvent(event);
  pressedControls.add(focusedButton ? focusedButton.id : code);
}

function handleKeyUp(keyEvent) {
  pressedControls.delete(keyEvent.code);
  if (ACTIVATION_KEYS.includes(keyEvent.code)) {
    keyEvent.preventDefault(); // or Space would also click the focused button
    LABEL_BUTTON_IDS.forEach((id) => pressedControls.delete(id));
  }
  if (!keyEvent.shiftKey) DEAD_MAN_KEYS.forEach((code) => pressedControls.delete(code));
}

// Only Tab focuses a button, so that Enter and Space remain shortcuts after a click.
function preventClickFocus(mouseEvent) {
  if (!mouseEvent.target.closest?.("button")) return;
  mouseEvent.preventDefault();
  document.activeElement?.blur();
}

function addInputListeners() {
  addEventListener("keydown", handleKeyDown);
  addEventListener("keyup", handleKeyUp);
  addEventListener("mousedown", preventClickFocus);
  // A key that is released in another window produces no keyup here.
  for (const type of ["blur", "contextmenu", "visibilitychange"]) {
    addEventListener(type, () => pressedControls.clear());
  }
  for (const button of eventButtons) button.addEventListener("click", () => sendEvent(button.dataset.event));
  for (const id of LABEL_BUTTON_IDS) {
    getElement(id).addEventListener("pointerdown", () => pressedControls.add(id));
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => pressedControls.delete(id));
  }
}

// Returns a TeleopInput, and clears the pending events.
function readInput() {
  const isPressed = (control) => pressedControls.has(control);
  const speed = getElement("speed").value;
  const events = pendingEvents.splice(0);
  if (isStopPending) events.unshift("stop");
  return {
    axes: AXIS_KEYS.map(([positive, negative]) => (isPressed(`Key${positive}`) - isPressed(`Key${negative}`)) * speed),
    engaged: DEAD_MAN_KEYS.some(isPressed),
    success: isPressed("Space") || isPressed("success"),
    failure: isPressed("KeyN") || isPressed("failure"),
    events,
  };
}

// Returns the arguments of showBanner.
function selectBanner({ safety, session, dataset, mode, engaged }) {
  if (!safety || !session) return ["Not ready", "Waiting for the other nodes.", "warning"];
  if (safety.tripped) {
    const otherFault = safety.active_fault?.code === safety.stop_fault.code ? "" : safety.problem;
    return [safety.state === "stopping" ? "Stopping" : "Stopped", `${safety.reason} ${otherFault}`, "error"];
  }
  if (!safety.armed) return ["Disarmed", safety.problem || "Clear the workspace, then arm.", "warning"];
  if (safety.problem) return ["Holding", safety.problem, "warning"];
  if (session.phase === "running" && mode === "train") {
    if (engaged) return ["Intervention", "You have control.", "moving"];
    return ["Online training", "Move any axis to intervene.", "moving"];
  }
  if (session.phase === "running") return [dataset ? "Recording" : "Running", "", "moving"];
  if (session.phase === "homing") return ["Homing", "Teleoperate, or press Finish, to cancel.", "moving"];
  if (session.delay) return ["Waiting", session.delay, "warning"];
  if (session.problem) return ["Armed", session.problem, "warning"];
  return ["Armed", "Set the scene, then start an episode.", "ready"];
}

function showBanner(state, reason, className) {
  getElement("state").textContent = state;
  getElement("reason").textContent = reason;
  getElement("banner").className = className;
}

function showOnlineTraining({ mode, session, recorder, courier: sync, rate_hz: rateHz }) {
  const statistics = session?.practice;
  for (const id of ["online-training", "sync-message", "touch"]) getElement(id).hidden = mode !== "train";
  getElement("solved").textContent = statistics?.judged ? `${statistics.solved} of ${statistics.judged}` : "-";
  getElement("intervention-rate").textContent = statistics ? formatPercent(statistics.takeover) : "-";
  getElement("minutes").textContent = recorder ? (recorder.steps / rateHz / 60).toFixed(1) : "-";
  getElement("version").textContent = statistics?.version === 0 ? "random" : (statistics?.version ?? "-");
  const progress = sync?.wanted ? `Trained on ${sync.learned} of ${sync.wanted} steps.` : "";
  getElement("sync-message").textContent = `${progress} ${sync?.note ?? ""}`;
}

function showClassifier({ session }) {
  const probability = session?.opinion;
  const hasProbability = typeof probability === "number";
  if (hasProbability) getElement("classifier").hidden = false;
  getElement("meter").value = probability ?? 0;
  getElement("success-probability").textContent = hasProbability ? formatPercent(probability) : "";
}

function showLaunch({ robot, mode, dataset, session, recorder }) {
  const datasetName = dataset?.split("/").pop();
  getElement("launch").textContent = [robot, mode, datasetName].filter(Boolean).join(" \u00b7 ");
  getElement("episodes").textContent = (recorder ?? session)?.episodes ?? "-";
  getElement("examples").textContent = recorder?.examples ?? "-";
  getElement("lost-ticks").textContent = session?.lost_ticks ?? "-";
  getElement("episode-message").textContent = session?.note ?? "";
  getElement("recorder-message").textContent = recorder?.note ?? "";
}

function showControls(status) {
  const { safety, session, recorder } = status;
  for (const id of ["success", "failure", "engaged"]) getElement(id).classList.toggle("active", status[id]);
  const isReady = safety?.armed && session?.phase === "waiting";
  const enabledEvents = {
    stop: true,
    arm: !safety?.armed,
    home: isReady,
    start: isReady,
    finish: safety?.armed && !isReady,
    allow_random: Boolean(session?.awaits_random_consent),
  };
  getElement("allow-random").hidden = !enabledEvents.allow_random;
  // The other events need the recorder.
  for (const button of eventButtons) button.disabled = !(enabledEvents[button.dataset.event] ?? recorder);
}

function showHealth({ safety, session, recorder, courier: sync, device, dataset, mode }) {
  const rows = [];
  function addRow(name, isConnected, fault = null) {
    const error = isConnected ? fault : "no response";
    rows.push(createElement("li", `${name}: ${error || "ok"}`, error ? "error" : ""));
  }
  addRow("Safety", safety, safety?.problem);
  addRow("Observations", session, session?.problem);
  if (dataset) addRow("Recorder", recorder);
  if (mode === "train") addRow("Workstation", sync, sync?.problem && `${sync.problem} Files to send: ${sync.unsent}.`);
  if (device) addRow(device.name, device.heard);
  getElement("health").replaceChildren(...rows);
}

function showStatus(status) {
  showOnlineTraining(status);
  showClassifier(status);
  showBanner(...selectBanner(status));
  showLaunch(status);
  showControls(status);
  showHealth(status);
  if (!getElement("cameras").childElementCount) status.cameras.forEach(streamCamera);
}

async function streamCamera(name, index) {
  const figure = createElement("figure", "", "silent");
  const image = Object.assign(new Image(), { alt: name });
  figure.append(image, createElement("figcaption", name));
  getElement("cameras").append(figure);
  for (let requestCount = 0; ; requestCount++) {
    image.src = `camera/${index}?${requestCount}`;
    const isDecoded = await image.decode().then(() => true, () => false);
    figure.classList.toggle("silent", !isDecoded);
    await sleep(isDecoded ? CAMERA_INTERVAL_MS : CAMERA_RETRY_INTERVAL_MS);
  }
}

// Returns the status, as JSON text.
async function postInput() {
  const carriesStop = isStopPending;
  const controller = new AbortController();
  requestController = carriesStop ? null : controller;
  const timer = setTimeout(() => controller.abort(), REQUEST_TIMEOUT_MS);
  try {
    const request = { method: "POST", body: JSON.stringify(readInput()), signal: controller.signal };
    const response = await fetch(`input/${tabId}`, request);
    if (!response.ok) throw new Error(response.statusText);
    const statusText = await response.text();
    if (carriesStop) isStopPending = false;
    return statusText;
  } finally {
    clearTimeout(timer);
  }
}

async function runInputLoop() {
  let displayedStatusText = null;
  for (;;) {
    const wasStopPending = isStopPending;
    try {
      // A hidden tab has no usable stop button, so it lets the node's timeout expire.
      if (!document.hidden || isStopPending) {
        const statusText = await postInput();
        if (statusText !== displayedStatusText) showStatus(JSON.parse(statusText));
        displayedStatusText = statusText;
      }
    } catch {
      if (isStopPending && !wasStopPending) continue; // the stop aborted this request
      displayedStatusText = null;
      const reason = isStopPending ? "The stop is not confirmed, and is being sent again." : "This page cannot stop the arm.";
      showBanner("No connection", `${reason} A new launch prints a new address.`, "error");
      await sleep(RETRY_INTERVAL_MS);
      pendingEvents = [];
    }
    await sleep(SEND_INTERVAL_MS);
  }
}

addInputListeners();
runInputLoop();
