// The tensors that pass from one token to the next, and the cores that hold them.

const stateTensors = report.state?.tensors ?? [];
const keptTensors = stateTensors.filter((tensor) => tensor.in_scratchpads);
const stateFact = (core) => (core.state_bytes ? [["state", `${count(core.state_bytes)} bytes`]] : []);

function drawState() {
  $("#state-section").hidden = !stateTensors.length;
  if (!keptTensors.length) $('#colouring [value="state"]').remove();
  const cores = (tensor) => (tensor.in_scratchpads ? report.layers[tensor.layer]?.cores.length : null);
  const columns = [
    { title: "input", value: (tensor) => tensor.input, wraps: true },
    { title: "output", value: (tensor) => tensor.output ?? "none: it is context", wraps: true },
    { title: "shape", value: (tensor) => tensor.shape.join("×") },
    { title: "size", value: (tensor) => tensor.bytes, format: bytes },
    { title: "lies in", value: (tensor) => (tensor.in_scratchpads ? "scratchpads" : "global memory") },
    { title: "cores", value: cores, format: count },
  ];
  replace("#state", sortableTable(columns, stateTensors, (tensor) => ({ "data-layer": tensor.layer })));
}
