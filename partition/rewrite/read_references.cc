#include "partition/rewrite/read_references.h"

#include "partition/rewrite/node_builder.h"

namespace troupe {

absl::Status ReadReferences(Graph& graph) {
  for (int id = 0, size = graph.size(); id < size; ++id) {
    Node& consumer = *graph.node(id);
    std::vector<Output> inputs;
    for (size_t i = 0; i < consumer.input_types.size(); ++i) {
      const Output reference = consumer.inputs[i];
      if (!reference.type().is_ref || consumer.input_types[i].is_ref) continue;
      if (inputs.empty()) inputs = consumer.inputs;
      NodeBuilder build(graph, consumer.name);
      Node* read = build.Add({.op = "_ReadRef",
                              .inputs = {reference},
                              .device = reference.node->device});
      TROUPE_RETURN_IF_ERROR(build.status());
      consumer.inputs[i] = {read, 0};
      // It waits for one input only.
      if (consumer.role == NodeRole::kMerge) continue;
      read->control_inputs = consumer.control_inputs;
      for (const Output& other : inputs) {
        if (other.node != reference.node &&
            other.node->role != NodeRole::kConst)
          read->AddControlInput(other.node);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace troupe
