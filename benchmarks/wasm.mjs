// The timed half of wasm.py: node wasm.mjs FOLDER ONNX_MODEL TOKEN...
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const ROUNDS = 9;
const [folder, onnx, ...words] = process.argv.slice(2);
const tokens = Int32Array.from(words);

const { run } = await (await import(pathToFileURL(`${folder}/minilm.mjs`))).load();

const ort = createRequire(`${folder}/`)("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(onnx), { executionProviders: ["wasm"] });
const tensor = (value) => new ort.Tensor("int64", BigInt64Array.from(words, value), [1, words.length]);
const feed = { input_ids: tensor(BigInt), attention_mask: tensor(() => 1n), token_type_ids: tensor(() => 0n) };

const calls = [async () => run(tokens), async () => (await session.run(feed)).last_hidden_state.data];
const rounds = [];
let results;
for (let round = -3; round < ROUNDS; round++) { // the first ones let the engine optimise both
  const times = [];
  results = [];
  for (const call of calls) {
    const start = performance.now();
    results.push(await call());
    times.push(performance.now() - start);
  }
  if (round >= 0) rounds.push(times);
}
const difference = results[0].reduce((most, x, n) => Math.max(most, Math.abs(x - results[1][n])), 0);
console.log(JSON.stringify({ rounds, difference, version: ort.env.versions.web }));
