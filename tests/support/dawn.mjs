// Runs the jobs in a JSON file on Dawn, and replaces them with their results. Arguments: node_modules, the file.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const { create, globals } = await import(pathToFileURL(join(process.argv[2], "webgpu", "index.js")));
const { GPUBufferUsage: Usage, GPUMapMode, GPUShaderStage } = globals;

const gpu = create([]);
const adapter = await gpu.requestAdapter();
if (!adapter) throw new Error("Dawn found no adapter");
const requiredLimits = {};
for (const name in adapter.limits) {
  if (typeof adapter.limits[name] === "number") requiredLimits[name] = adapter.limits[name];
}
const requiredFeatures = ["shader-f16", "subgroups"].filter((name) => adapter.features.has(name));
const device = await adapter.requestDevice({ requiredFeatures, requiredLimits });

async function compile(code, layout) {
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code });
  const error = await device.popErrorScope();
  if (error) throw new Error(error.message);
  return device.createComputePipelineAsync({ layout, compute: { module } });
}

async function run({ wgsl, words, workgroups }) {
  const entries = [{ binding: 0, visibility: GPUShaderStage.COMPUTE, buffer: { type: "storage" } }];
  const layout = device.createBindGroupLayout({ entries });
  const pipeline = await compile(wgsl, device.createPipelineLayout({ bindGroupLayouts: [layout] }));
  const size = 4 * words.length;
  const buffer = device.createBuffer({ size, usage: Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST });
  const staging = device.createBuffer({ size, usage: Usage.MAP_READ | Usage.COPY_DST });
  device.queue.writeBuffer(buffer, 0, new Uint32Array(words));
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout, entries: [{ binding: 0, resource: { buffer } }] }));
  pass.dispatchWorkgroups(...workgroups);
  pass.end();
  encoder.copyBufferToBuffer(buffer, 0, staging, 0, size);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(GPUMapMode.READ);
  return Array.from(new Uint32Array(staging.getMappedRange()));
}

const results = [];
for (const job of JSON.parse(readFileSync(process.argv[3], "utf8"))) {
  try {
    results.push(job.words ? await run(job) : await compile(job.wgsl, "auto").then(() => null));
  } catch (error) {
    results.push(error.message);
  }
}
writeFileSync(process.argv[3], JSON.stringify(results));
// Dawn lives only as long as this object, and keeps Node from exiting for as long.
globalThis.keepAlive = gpu;
process.exit(0);
