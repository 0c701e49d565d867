// Builds a loop of Enter, Merge, Switch, NextIteration and Exit nodes around
// two graphs.
#include <algorithm>
#include <string>
#include <vector>

#include "client/c/graph.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/import.h"

namespace troupe::c {
namespace {

// Gives `part` a placeholder for each of the loop's variables, as its first
// nodes. The caller deletes the array.
TF_Output* AddVariables(TF_Graph& part, const char* name,
                        const std::vector<Output>& inputs) {
  const LockGuard lock(part.mutex);
  auto* variables = new TF_Output[inputs.size()];
  for (int i = 0; i < Count(inputs); ++i) {
    NodeSpec spec = {absl::StrCat(name, i), "Placeholder"};
    spec.attrs.Set("dtype", AttrValue::Type(inputs[i].type().dtype));
    const Node* node = *part.graph.AddNode(std::move(spec));
    part.Publish();
    variables[i] = {part.OperationOf(node), 0};
  }
  return variables;
}

class LoopBuilder {
 public:
  LoopBuilder(Graph& graph, const char* name)
      : graph_(graph), scope_(UnusedScope(graph, name)) {}

  // Returns the variables' last values.
  absl::StatusOr<std::vector<Output>> Build(const TF_WhileParams& params,
                                            const std::vector<Output>& inputs) {
    std::vector<Output> merges;
    Attributes frame;
    frame.Set("frame_name", AttrValue::String(scope_));
    for (const Output& input : inputs) {
      TROUPE_ASSIGN_OR_RETURN(const Output enter,
                              Add("Enter", Count(merges), {input}, frame));
      // The second input stands in for the back edge.
      TROUPE_ASSIGN_OR_RETURN(const Output merge,
                              Add("Merge", Count(merges), {enter, enter}));
      merges.push_back(merge);
    }
    TROUPE_ASSIGN_OR_RETURN(
        const std::vector<Output> condition,
        Copy(*params.cond_graph, "cond", merges, {params.cond_output}));
    TROUPE_ASSIGN_OR_RETURN(const Output go_on, Add("LoopCond", 0, condition));
    std::vector<Output> exits;
    std::vector<Output> variables;
    for (int i = 0; i < Count(merges); ++i) {
      TROUPE_ASSIGN_OR_RETURN(const Output fork,
                              Add("Switch", i, {merges[i], go_on}));
      TROUPE_ASSIGN_OR_RETURN(exits.emplace_back(), Add("Exit", i, {fork}));
      // Unlike one from the Switch, a control edge from this is dead after the
      // last round.
      TROUPE_ASSIGN_OR_RETURN(variables.emplace_back(),
                              Add("Identity", i, {{fork.node, 1}}));
    }
    TROUPE_ASSIGN_OR_RETURN(const std::vector<Output> next,
                            Copy(*params.body_graph, "body", variables,
                                 Array(params.body_outputs, params.ninputs)));
    for (int i = 0; i < Count(merges); ++i) {
      TROUPE_ASSIGN_OR_RETURN(merges[i].node->inputs[1],
                              Add("NextIteration", i, {next[i]}));
      TROUPE_RETURN_IF_ERROR(CheckInputs(*merges[i].node));
    }
    return exits;
  }

 private:
  absl::StatusOr<Output> Add(const char* op, int variable,
                             std::vector<Output> inputs,
                             Attributes attrs = {}) {
    std::string name = absl::StrCat(
        scope_, "/", op, variable > 0 ? absl::StrCat("_", variable) : "");
    TROUPE_ASSIGN_OR_RETURN(
        Node * node, graph_.AddNode({std::move(name), op, std::move(inputs),
                                     std::move(attrs)}));
    return Output{node, 0};
  }

  // Copies `part` into the loop, with `variables` for its placeholders, and
  // returns what became of `results`.
  absl::StatusOr<std::vector<Output>> Copy(
      const TF_Graph& part, const char* name,
      const std::vector<Output>& variables,
      absl::Span<const TF_Output> results) {
    const LockGuard lock(part.mutex);
    // The dependency draws nodes without inputs into the loop's frame.
    ImportOptions options = {.prefix = absl::StrCat(scope_, "/", name),
                             .control_dependencies = {variables[0].node->name}};
    for (int i = 0; i < Count(variables); ++i) {
      const std::string& placeholder = part.graph.node(i)->name;
      options.input_map[placeholder] = variables[i].name();
      options.input_map["^" + placeholder] = "^" + variables[i].node->name;
    }
    for (const TF_Output& result : results) {
      const absl::StatusOr<Output> output = part.FromC(result);
      if (!output.ok())
        return Annotate(output.status(),
                        absl::StrCat("set each output of the loop's ", name));
      options.return_tensors.push_back(output->name());
    }
    TROUPE_ASSIGN_OR_RETURN(
        const ImportResults imported,
        ImportGraphDef(ExportGraphDef(part.graph, Count(variables)), options,
                       graph_));
    std::vector<Output> outputs;
    for (const std::string& tensor : imported.return_tensors)
      outputs.push_back(OutputNamed(graph_, tensor));
    return outputs;
  }

  Graph& graph_;
  const std::string scope_;
};

absl::Status FinishLoop(const TF_WhileParams& params, TF_Output* outputs) {
  if (params.body_graph == nullptr || params.body_graph->loop_parent == nullptr)
    return InvalidArgument(
        "the TF_WhileParams did not come from a TF_NewWhile that succeeded");
  if (params.name == nullptr)
    return InvalidArgument("set the loop's name in its TF_WhileParams");
  TROUPE_RETURN_IF_ERROR(CheckNodeName(params.name));
  if (params.cond_output.oper != nullptr) {
    TF_Status ignored;
    if (const int rank = TF_GraphGetTensorNumDims(params.cond_graph,
                                                  params.cond_output, &ignored);
        rank > 0)
      return InvalidArgument("the condition of loop '", params.name,
                             "' must be a scalar, but has rank ", rank);
  }
  TF_Graph& parent = *params.body_graph->loop_parent;
  const LockGuard lock(parent.mutex);
  std::vector<Output> exits;
  TROUPE_RETURN_IF_ERROR(GrowOrRollBack(parent.graph, [&]() -> absl::Status {
    parent.mutex.AssertHeld();
    TROUPE_ASSIGN_OR_RETURN(exits,
                            LoopBuilder(parent.graph, params.name)
                                .Build(params, params.body_graph->loop_inputs));
    return absl::OkStatus();
  }));
  parent.Publish();
  for (const Output exit : exits) *outputs++ = parent.ToC(exit);
  return absl::OkStatus();
}

}  // namespace

extern "C" {

TF_WhileParams TF_NewWhile(TF_Graph* graph, TF_Output* inputs, int num_inputs,
                           TF_Status* status) {
  const LockGuard lock(graph->mutex);
  absl::StatusOr<std::vector<Output>> first_values =
      graph->FromC(Array(inputs, num_inputs));
  if (num_inputs < 1)
    first_values = InvalidArgument("a loop needs at least one variable");
  if (!Report(first_values.status(), status)) return {};
  auto* cond = new TF_Graph{
      .graph = Graph(graph->graph.ops(), graph->graph.functions())};
  auto* body =
      new TF_Graph{.graph = Graph(graph->graph.ops(), graph->graph.functions()),
                   .loop_parent = graph,
                   .loop_inputs = *first_values};
  return {.ninputs = num_inputs,
          .cond_graph = cond,
          .cond_inputs = AddVariables(*cond, "cond_input", *first_values),
          .cond_output = {nullptr, -1},
          .body_graph = body,
          .body_inputs = AddVariables(*body, "body_input", *first_values),
          .body_outputs = new TF_Output[num_inputs](),
          .name = nullptr};
}

void TF_FinishWhile(const TF_WhileParams* params, TF_Status* status,
                    TF_Output* outputs) {
  Report(FinishLoop(*params, outputs), status);
  TF_AbortWhile(params);
}

void TF_AbortWhile(const TF_WhileParams* params) {
  TF_DeleteGraph(params->cond_graph);
  TF_DeleteGraph(params->body_graph);
  delete[] params->cond_inputs;
  delete[] params->body_inputs;
  delete[] params->body_outputs;
}

}  // extern "C"
}  // namespace troupe::c
