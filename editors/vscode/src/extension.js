// Runs `autofix lsp`, and runs it again when the choice of program may have changed.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");
const { locate, pythonEnvironments } = require("./locate");

let client;
let restarts = Promise.resolve();

async function offerHelp(problem) {
  const choices = {
    "Try Again": ["autofix.restart"],
    "Open Settings": ["workbench.action.openSettings", "autofix.path"],
  };
  const choice = await vscode.window.showWarningMessage(problem, ...Object.keys(choices));
  if (choice) await vscode.commands.executeCommand(...choices[choice]);
}

async function start(outputChannel) {
  const { program, problem } = await locate();
  if (problem) {
    outputChannel.warn(problem);
    void offerHelp(problem);
    return;
  }
  outputChannel.info(`Running ${program} lsp`);
  client = new LanguageClient(
    "autofix",
    "autofix",
    { command: program, args: ["lsp"] },
    {
      outputChannel,
      documentSelector: [
        { scheme: "file", language: "python" },
        { scheme: "untitled", language: "python" },
        { scheme: "vscode-vfs", language: "python" },
        // Without this, cells get diagnostics but no code actions.
        { notebook: "*", language: "python" },
      ],
    },
  );
  await client.start();
}

async function stop() {
  const running = client;
  client = undefined;
  if (running?.isRunning()) await running.dispose();
}

async function activate(context) {
  const output = vscode.window.createOutputChannel("autofix", { log: true });
  // One at a time: a new setting and a new environment often arrive together.
  const restart = () =>
    (restarts = restarts
      .then(stop)
      .then(() => start(output))
      .catch((error) => output.error(error)));
  context.subscriptions.push(
    output,
    vscode.commands.registerCommand("autofix.restart", restart),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("autofix.path")) restart();
    }),
  );
  (await pythonEnvironments())?.onDidChangeActiveEnvironmentPath(
    restart,
    undefined,
    context.subscriptions,
  );
  await restart();
}

module.exports = { activate, deactivate: stop };
