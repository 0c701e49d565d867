#include "runtime/graph/codec/node_bytes.h"

#include "runtime/device/string_memory.h"

namespace troupe {
namespace {

constexpr int64_t kMaxExpansionBytes = int64_t{1} << 30;
constexpr int64_t kMaxExportBytes = int64_t{1} << 31;
// What a node costs in memory even if it says nothing.
constexpr int64_t kBytesOfBareNode = 256;

// A string is written as a tag, a length and its characters.
int64_t WrittenBytes(const Tensor& tensor) {
  const int64_t bytes = BytesWithCharacters(tensor);
  if (tensor.dtype() != DType::kString) return bytes;
  return bytes - static_cast<int64_t>(tensor.bytes()) + 2 * tensor.size();
}

int64_t AttributeBytes(const Attributes& attrs, bool with_tensors) {
  size_t bytes = 0;
  for (const auto& [name, value] : attrs.entries()) {
    bytes += name.size() + sizeof(int64_t) * value.ints.size() +
             sizeof(float) * value.floats.size();
    for (const std::string& text : value.strings) bytes += 2 + text.size();
    for (const PartialShape& shape : value.shapes)
      bytes += 2 + sizeof(int64_t) * shape.dims().size();
    for (const Tensor& tensor : value.tensors)
      bytes += 2 + (with_tensors ? WrittenBytes(tensor) : 0);
    for (const FunctionRef& function : value.functions)
      bytes +=
          function.name.size() + AttributeBytes(function.attrs, with_tensors);
  }
  return static_cast<int64_t>(bytes);
}

int64_t NameBytes(const Node& node) {
  return std::ssize(node.name) + std::ssize(node.op) + std::ssize(node.device);
}

}  // namespace

int64_t BytesWithTensors(const Attributes& attrs) {
  return AttributeBytes(attrs, /*with_tensors=*/true);
}

int64_t BytesWithoutTensors(const Attributes& attrs) {
  return AttributeBytes(attrs, /*with_tensors=*/false);
}

absl::Status ExpansionMeter::Add(const Node& node) {
  const size_t ports = node.input_types.size() + node.output_types.size();
  const absl::Status status =
      Add(kBytesOfBareNode + NameBytes(node) + BytesWithoutTensors(node.attrs) +
          static_cast<int64_t>(ports * sizeof(PortType)));
  return status.ok() ? status : Annotate(status, node.Describe());
}

absl::Status ExpansionMeter::Add(int64_t bytes) {
  if ((bytes_ += bytes) <= kMaxExpansionBytes) return absl::OkStatus();
  return ResourceExhausted(
      "the graph's functions expand to more than the limit of 1 GiB of nodes, "
      "names and attributes; call them from a loop, and not from many nodes");
}

absl::Status ExportMeter::Add(const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    bytes_ += std::ssize(node->name) + BytesWithTensors(node->attrs);
    for (const Output& input : node->inputs)
      bytes_ += std::ssize(input.node->name);
    for (const Node* source : node->control_inputs)
      bytes_ += std::ssize(source->name);
    if (bytes_ > kMaxExportBytes) {
      return ResourceExhausted(
          node->Describe(),
          " takes the callable over the limit of 2 GiB, with a constant "
          "counted for each call, body and device that has it; keep large "
          "values in variables, or pass them to functions as arguments");
    }
  }
  return absl::OkStatus();
}

}  // namespace troupe
