// How to import a GraphDef, and what comes of it. Tensors are named "node" or
// "node:1", and control edges "^node".
#ifndef TROUPE_RUNTIME_GRAPH_CODEC_IMPORT_OPTIONS_H_
#define TROUPE_RUNTIME_GRAPH_CODEC_IMPORT_OPTIONS_H_

#include <map>
#include <string>
#include <vector>

namespace troupe {

struct ImportOptions {
  // Imported nodes, and their loops' frames, are named "prefix/name".
  std::string prefix;
  // A prefix or a name that is taken gets "_1", "_2" and so on after it.
  bool uniquify_prefix = false;
  bool uniquify_names = false;

  // For nodes that ask for no device.
  std::string default_device;

  // From an input as the GraphDef names it, whether or not it has that node, to
  // what in the graph replaces it.
  std::map<std::string, std::string> input_map;
  // Nodes of the graph that everything imported runs after.
  std::vector<std::string> control_dependencies;

  // As the GraphDef names them.
  std::vector<std::string> return_tensors;
  std::vector<std::string> return_nodes;
};

struct ImportResults {
  // As the graph names them. A mapped tensor gives its replacement.
  std::vector<std::string> return_tensors;
  std::vector<std::string> return_nodes;
  // The keys of `input_map` that nothing used and that name nothing in the
  // GraphDef.
  std::vector<std::string> missing_unused_inputs;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CODEC_IMPORT_OPTIONS_H_
