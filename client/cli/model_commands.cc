#include "client/cli/model_commands.h"

#include <memory>

namespace troupe {

void AddCallableFlags(Command& command, CallableFlags& flags) {
  command
      .Flag("MODEL", flags.model,
            "A SavedModel folder, or a GraphDef file, binary or text")
      .Flag("--signature", flags.signature,
            "A SavedModel's signature; by default serving_default, if nothing "
            "is fetched")
      .Flag("--feed", flags.feeds,
            "NAME=FILE: a tensor or a signature's input, and a .npy, .npz or "
            "IDX file")
      .Flag("--fetch", flags.fetches,
            "A tensor, or one of a signature's outputs")
      .Flag("--target", flags.targets, "A node to run for its effect")
      .Flag("--tag", flags.tags,
            "A tag of the SavedModel's graph; by default serve")
      .Flag("--no-optimize", flags.no_optimize,
            "Run the graph as it is written");
}

void AddModelCommands(CommandLine& command_line) {
  const auto run = std::make_shared<RunFlags>();
  Command command = command_line.Add(
      "run", "Run a model once, or time it",
      "troupe run model --feed x=x.npy --out y.npz",
      [run](const CommonFlags& common) { return RunModel(common, *run); });
  AddCallableFlags(command, run->callable);
  command
      .Flag("--init", run->init,
            "A node to run once beforehand, such as a GraphDef's initializer")
      .Flag("--out", run->out, "Write the results to this .npz file")
      .Flag("--repeat", run->repeat,
            "Run this many more times, and report the time a step")
      .Flag("--timeout", run->timeout, "Seconds that a step may take");
}

}  // namespace troupe
