// Renders {scope, sources} from stdin with @huggingface/jinja, and writes one outcome per source.
const { readFileSync } = require("node:fs");
const { Template, Interpreter } = require(`${process.argv[2]}/@huggingface/jinja`);

// In a few places the engine lets JavaScript show through: `[]|first` gives no value at all, `"a"[5]` a string that is
// not one, and a function turns into its source text. Whether the sign in `-1[0]` belongs to the number depends on the
// token before it. Such cases are reported as glitches.
let glitch;
const evaluate = Interpreter.prototype.evaluate;
Interpreter.prototype.evaluate = function (node, environment) {
  const result = evaluate.call(this, node, environment);
  const isText = result?.type === "StringValue";
  if (result === undefined || (isText && (result.value === undefined || result.value.includes("=>")))) glitch = true;
  if (node?.type === "MemberExpression" && /^(Integer|Float)Literal$/.test(node.object.type)) glitch = true;
  return result;
};

const { scope, sources } = JSON.parse(readFileSync(0, "utf8"));
const outcomes = sources.map((source) => {
  glitch = false;
  let outcome;
  try {
    outcome = { text: new Template(source).render(scope) };
  } catch (error) {
    outcome = { error: error.message };
    // Later releases of the engine join an undefined value as no text, and so does hfkernels.
    if (error.message === "Cannot perform operation ~ on undefined values") glitch = true;
  }
  return { ...outcome, glitch };
});
process.stdout.write(JSON.stringify(outcomes));
