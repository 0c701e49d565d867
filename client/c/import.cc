#include "runtime/graph/codec/import.h"

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/c/graph.h"
#include "runtime/graph/tensor_name.h"

struct TF_ImportGraphDefOptions {
  troupe::ImportOptions named;
  // These are named once it is known that they are in the graph.
  std::map<std::string, TF_Output> input_map;
  std::vector<TF_Operation*> control_dependencies;
};

struct TF_ImportGraphDefResults {
  std::vector<TF_Output> outputs;
  std::vector<TF_Operation*> operations;
  std::vector<std::string> unused_names;
  std::vector<const char*> unused_name_pointers;
  std::vector<int> unused_indexes;
};

namespace troupe::c {
namespace {

std::string EdgeName(absl::string_view node, int index) {
  return TensorName{node, index}.ToString();
}

absl::StatusOr<ImportOptions> NameOptions(
    const TF_ImportGraphDefOptions& options, const TF_Graph& graph) {
  ImportOptions named = options.named;
  for (const auto& [key, replacement] : options.input_map) {
    TROUPE_ASSIGN_OR_RETURN(const Node* node, graph.NodeOf(replacement.oper));
    named.input_map[key] = EdgeName(node->name, replacement.index);
  }
  for (const TF_Operation* dependency : options.control_dependencies) {
    TROUPE_ASSIGN_OR_RETURN(const Node* node, graph.NodeOf(dependency));
    named.control_dependencies.push_back(node->name);
  }
  return named;
}

absl::StatusOr<TF_ImportGraphDefResults*> Import(
    TF_Graph& graph, const TF_Buffer* graph_def,
    const TF_ImportGraphDefOptions& options) {
  pb::GraphDef def;
  TROUPE_RETURN_IF_ERROR(Parse(graph_def, "GraphDef", def));
  TROUPE_ASSIGN_OR_RETURN(const ImportOptions named,
                          NameOptions(options, graph));
  const LockGuard lock(graph.mutex);
  TROUPE_ASSIGN_OR_RETURN(const ImportResults names,
                          ImportGraphDef(def, named, graph.graph));
  graph.Publish();

  auto* results = new TF_ImportGraphDefResults;
  for (const std::string& tensor : names.return_tensors)
    results->outputs.push_back(graph.ToC(OutputNamed(graph.graph, tensor)));
  for (const std::string& node : names.return_nodes)
    results->operations.push_back(graph.OperationOf(graph.graph.Find(node)));
  for (const std::string& key : names.missing_unused_inputs) {
    const TensorName name = TensorName::Parse(key);
    results->unused_names.emplace_back(name.node);
    results->unused_indexes.push_back(name.index);
  }
  for (const std::string& name : results->unused_names)
    results->unused_name_pointers.push_back(name.c_str());
  return results;
}

absl::Status ImportAndReturnOutputs(TF_Graph& graph, const TF_Buffer* graph_def,
                                    const TF_ImportGraphDefOptions& options,
                                    TF_Output* outputs, int count) {
  if (count != std::ssize(options.named.return_tensors))
    return InvalidArgument("the options ask for ",
                           options.named.return_tensors.size(),
                           " outputs, but num_return_outputs is ", count);
  if (count > 0 && outputs == nullptr)
    return InvalidArgument("return_outputs is null, and must have room for ",
                           count, " outputs");
  TROUPE_ASSIGN_OR_RETURN(TF_ImportGraphDefResults * results,
                          Import(graph, graph_def, options));
  std::copy_n(results->outputs.begin(), count, outputs);
  delete results;
  return absl::OkStatus();
}

}  // namespace

extern "C" {

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions() {
  return new TF_ImportGraphDefOptions;
}

void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options) {
  delete options;
}

void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options,
                                       const char* prefix) {
  options->named.prefix = prefix;
}

void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options,
                                              const char* device) {
  options->named.default_device = device;
}

void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions* options,
                                              unsigned char uniquify) {
  options->named.uniquify_names = uniquify != 0;
}

void TF_ImportGraphDefOptionsSetUniquifyPrefix(
    TF_ImportGraphDefOptions* options, unsigned char uniquify) {
  options->named.uniquify_prefix = uniquify != 0;
}

void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options,
                                             const char* name, int index,
                                             TF_Output replacement) {
  options->input_map[EdgeName(name, index)] = replacement;
}

void TF_ImportGraphDefOptionsRemapControlDependency(
    TF_ImportGraphDefOptions* options, const char* name,
    TF_Operation* replacement) {
  TF_ImportGraphDefOptionsAddInputMapping(options, name, TensorName::kControl,
                                          {replacement, TensorName::kControl});
}

void TF_ImportGraphDefOptionsAddControlDependency(
    TF_ImportGraphDefOptions* options, TF_Operation* oper) {
  options->control_dependencies.push_back(oper);
}

void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions* options,
                                             const char* name, int index) {
  options->named.return_tensors.push_back(EdgeName(name, index));
}

int TF_ImportGraphDefOptionsNumReturnOutputs(
    const TF_ImportGraphDefOptions* options) {
  return Count(options->named.return_tensors);
}

void TF_ImportGraphDefOptionsAddReturnOperation(
    TF_ImportGraphDefOptions* options, const char* name) {
  options->named.return_nodes.emplace_back(name);
}

int TF_ImportGraphDefOptionsNumReturnOperations(
    const TF_ImportGraphDefOptions* options) {
  return Count(options->named.return_nodes);
}

void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results,
                                           int* count, TF_Output** outputs) {
  *count = Count(results->outputs);
  *outputs = results->outputs.data();
}

void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results,
                                              int* count,
                                              TF_Operation*** opers) {
  *count = Count(results->operations);
  *opers = results->operations.data();
}

void TF_ImportGraphDefResultsMissingUnusedInputMappings(
    TF_ImportGraphDefResults* results, int* count, const char*** names,
    int** indexes) {
  *count = Count(results->unused_names);
  *names = results->unused_name_pointers.data();
  *indexes = results->unused_indexes.data();
}

void TF_ImportGraphDefResultsUnusedInputMappings(
    TF_ImportGraphDefResults* results, int* count, const char*** names,
    int** indexes) {
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, count, names,
                                                     indexes);
}

void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results) {
  delete results;
}

TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(
    TF_Graph* graph, const TF_Buffer* graph_def,
    const TF_ImportGraphDefOptions* options, TF_Status* status) {
  return ValueOr(Import(*graph, graph_def, *options), status);
}

void TF_GraphImportGraphDefWithReturnOutputs(
    TF_Graph* graph, const TF_Buffer* graph_def,
    const TF_ImportGraphDefOptions* options, TF_Output* return_outputs,
    int num_return_outputs, TF_Status* status) {
  Report(ImportAndReturnOutputs(*graph, graph_def, *options, return_outputs,
                                num_return_outputs),
         status);
}

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def,
                            const TF_ImportGraphDefOptions* options,
                            TF_Status* status) {
  delete TF_GraphImportGraphDefWithResults(graph, graph_def, options, status);
}

}  // extern "C"
}  // namespace troupe::c
