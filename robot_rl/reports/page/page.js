// The dataset viewer. Names come from users' files, so they are only ever inserted as text nodes.
const LABEL_CLASSES = { 1: "yes", 0: "no", "-1": "unknown" };
const CONTROLLER_CLASSES = ["policy", "random", "script", "operator"];

let dataset;
let currentEpisode;
let playbackTimer = null;
let frameListeners = []; // called with the frame index whenever it changes

const getElement = (id) => document.getElementById(id);
const getFrameIndex = () => getElement("frame").valueAsNumber;
const getImageUrl = (file, cameraIndex, frame) => `frame/${encodeURIComponent(file)}/${cameraIndex}/${frame}`;
const formatNumber = (number) => String(Number(number.toPrecision(3)));

function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function showMessage(text, isError = false) {
  getElement("message").textContent = text;
  getElement("message").classList.toggle("error", isError);
}

// Sends a POST if there is a body, and otherwise a GET.
async function requestJson(path, body) {
  const response = await fetch(path, body && { method: "POST", body: JSON.stringify(body) });
  if (!response.ok) throw new Error("The server rejected the request. Check the frame range, or reload the page.");
  const content = await response.json();
  if (content.error) throw new Error(content.error);
  return content;
}

async function loadDataset() {
  dataset = await requestJson("dataset");
  const minutes = (dataset.transitions / dataset.rate_hz / 60).toFixed(1);
  const damaged = dataset.damaged.length ? `. Damaged: ${dataset.damaged.join(", ")}` : "";
  document.title = dataset.name;
  getElement("name").textContent = dataset.name;
  getElement("counts").textContent =
    `${dataset.episodes.length} episodes, ${minutes} robot minutes, ${dataset.examples} examples${damaged}`;
  getElement("episodes").replaceChildren(...dataset.episodes.map(createEpisodeButton));
  if (dataset.episodes.some((episode) => episode.file == currentEpisode?.file)) {
    await openEpisode(currentEpisode.file, getFrameIndex());
  } else if (dataset.episodes.length) {
    await openEpisode(dataset.episodes[0].file, 0);
  }
  await loadGallery();
}

function createEpisodeButton(episode, index) {
  const flags = episode.flags.filter((flag) => flag != "truncated");
  const details = [`${episode.steps} steps`, `${episode.examples} solved`, ...flags];
  const button = createElement("button", `Episode ${index}`, createElement("small", details.join(", ")));
  button.title = episode.file;
  button.onclick = () => openEpisode(episode.file, 0);
  return button;
}

async function openEpisode(file, frame) {
  const previousEpisode = currentEpisode;
  const episode = dataset.episodes.find((candidate) => candidate.file == file);
  currentEpisode = episode;
  const { labels, controllers, plots } = await requestJson(`episode/${encodeURIComponent(file)}`);
  if (episode != currentEpisode) return; // another episode was selected during the request
  [...getElement("episodes").children].forEach((button, index) => {
    button.ariaCurrent = dataset.episodes[index] == episode ? "true" : null;
  });
  frameListeners = [];
  getElement("episode").hidden = false;
  for (const id of ["frame", "first-frame", "last-frame"]) getElement(id).max = episode.steps;
  if (previousEpisode?.file != file) {
    getElement("first-frame").value = frame;
    getElement("last-frame").value = episode.steps;
  }
  renderTimeline(getElement("labels"), labels, LABEL_CLASSES);
  renderTimeline(getElement("controllers"), controllers, CONTROLLER_CLASSES);
  getElement("cameras").replaceChildren(...dataset.cameras.map((name, index) => createCameraView(file, name, index)));
  getElement("plots").replaceChildren(...plots.map((plot) => createPlot(plot, episode.steps)));
  seekToFrame(frame);
}

function renderTimeline(timeline, segments, classNames) {
  timeline.replaceChildren(...segments.map(([start, stop, value]) => {
    const segment = createElement("span");
    segment.className = classNames[value];
    segment.title = `${start} to ${stop - 1}`;
    segment.style.flex = stop - start;
    return segment;
  }));
}

function createCameraView(file, name, cameraIndex) {
  const image = createElement("img");
  let targetUrl;
  // Only one request is in flight, so that dragging the slider never builds a queue.
  function loadTargetImage() {
    if (image.complete && image.getAttribute("src") != targetUrl) image.src = targetUrl;
  }
  image.alt = name;
  image.onload = loadTargetImage;
  image.onerror = loadTargetImage;
  frameListeners.push((frame) => {
    targetUrl = getImageUrl(file, cameraIndex, frame);
    loadTargetImage();
  });
  return createElement("figure", image, createElement("figcaption", name));
}

function createPlot({ title, names, stride, curves }, stepCount) {
  const minimum = Math.min(...curves.map((curve) => Math.min(...curve)));
  const maximum = Math.max(...curves.map((curve) => Math.max(...curve)));
  const range = maximum - minimum || 1;
  const svg = createSvgElement("svg", { viewBox: `0 -5 ${stepCount} 110`, preserveAspectRatio: "none" });
  const legend = createElement("small");
  curves.forEach((curve, index) => {
    const color = `hsl(${(index * 137 + 200) % 360} 75% 68%)`; // the golden angle keeps hues distinct
    const points = curve.map((value, row) => `${row * stride},${(100 * (maximum - value)) / range}`);
    svg.append(createSvgElement("polyline", { points: points.join(" "), stroke: color }));
    const readout = createElement("span");
    readout.style.color = color;
    legend.append(readout);
    frameListeners.push((frame) => {
      const value = curve[Math.floor(frame / stride)];
      readout.textContent = `${names?.[index] ?? ""} ${value === undefined ? "" : formatNumber(value)}`;
    });
  });
  const cursor = createSvgElement("line", { y1: -5, y2: 105 });
  svg.append(cursor);
  frameListeners.push((frame) => {
    cursor.setAttribute("x1", frame);
    cursor.setAttribute("x2", frame);
  });
  svg.onclick = (event) => {
    const bounds = svg.getBoundingClientRect();
    seekToFrame(Math.round(((event.clientX - bounds.left) / bounds.width) * stepCount));
  };
  const caption = createElement("figcaption", `${title}: ${formatNumber(minimum)} to ${formatNumber(maximum)}`);
  return createElement("figure", caption, svg, legend);
}

function seekToFrame(frame) {
  const seconds = (frame / dataset.rate_hz).toFixed(2);
  getElement("frame").value = frame;
  getElement("position").value = `Frame ${frame} of ${currentEpisode.steps}, at ${seconds} s`;
  for (const listener of frameListeners) listener(frame);
}

function startPlayback() {
  if (getFrameIndex() == currentEpisode.steps) seekToFrame(0);
  playbackTimer = setInterval(advancePlayback, 1000 / dataset.rate_hz);
  getElement("play").textContent = "Pause";
}

function advancePlayback() {
  if (getFrameIndex() < currentEpisode.steps) seekToFrame(getFrameIndex() + 1);
  else stopPlayback();
}

function stopPlayback() {
  clearInterval(playbackTimer);
  playbackTimer = null;
  getElement("play").textContent = "Play";
}

async function loadGallery() {
  const { examples } = await requestJson("examples");
  getElement("gallery-title").textContent = `Success examples: ${examples.length} of ${dataset.examples}`;
  getElement("gallery").replaceChildren(...examples.map(createExampleButton));
}

function createExampleButton({ file, frame, cameras, values }) {
  const episodeIndex = dataset.episodes.findIndex((episode) => episode.file == file);
  const isStandAlone = episodeIndex < 0;
  const button = createElement("button");
  button.title = file;
  for (const cameraIndex of cameras) {
    const image = createElement("img");
    image.src = getImageUrl(file, cameraIndex, frame);
    button.append(image);
  }
  button.append(createElement("div", isStandAlone ? "Stand-alone" : `Episode ${episodeIndex}, frame ${frame}`));
  for (const [key, vector] of Object.entries(values)) {
    button.append(createElement("small", `${key} ${vector.map(formatNumber).join(" ")}`));
  }
  if (!isStandAlone) {
    button.onclick = async () => {
      await openEpisode(file, frame);
      getElement("episode").scrollIntoView();
    };
  }
  return button;
}

async function submitEdit(path, body) {
  const { message } = await requestJson(path, body);
  await loadDataset();
  showMessage(message);
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showMessage(event.reason.message, true);
});
getElement("frame").oninput = () => seekToFrame(getFrameIndex());
getElement("play").onclick = () => (playbackTimer === null ? startPlayback() : stopPlayback());
getElement("set-first-frame").onclick = () => (getElement("first-frame").value = getFrameIndex());
getElement("set-last-frame").onclick = () => (getElement("last-frame").value = getFrameIndex());
getElement("undo").onclick = () => submitEdit("undo", {});
for (const button of document.querySelectorAll("[data-label]")) {
  button.onclick = () => submitEdit("label", {
    file: currentEpisode.file,
    start: getElement("first-frame").valueAsNumber,
    stop: getElement("last-frame").valueAsNumber + 1,
    label: Number(button.dataset.label),
  });
}
loadDataset();
