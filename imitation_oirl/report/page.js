const player = document.getElementById("player");
if (player) {
  const frames = player.querySelectorAll(".screen img");
  const [controls, slider, button, position] = [".controls", "input", "button", ".position"].map((selector) =>
    player.querySelector(selector),
  );
  const milliseconds = Math.min(250, Math.max(80, 4000 / frames.length));
  let timer = null;

  const show = (index) => {
    frames.forEach((frame, place) => (frame.hidden = place !== index));
    slider.value = index;
    position.textContent = frames[index].alt;
  };
  const setPlaying = (playing) => {
    clearInterval(timer);
    timer = playing ? setInterval(() => show((slider.valueAsNumber + 1) % frames.length), milliseconds) : null;
    button.textContent = playing ? "Pause" : "Play";
  };

  button.addEventListener("click", () => setPlaying(timer === null));
  slider.addEventListener("input", () => {
    setPlaying(false);
    show(slider.valueAsNumber);
  });
  controls.hidden = false;
  show(0);
}
