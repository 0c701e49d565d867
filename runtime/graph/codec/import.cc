#include "runtime/graph/codec/import.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/custom_gradient.h"
#include "runtime/graph/codec/export.h"
#include "runtime/graph/codec/node_list.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/tensor_name.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

// Up to this graph version, a placeholder's empty shape meant "unknown".
constexpr int kLastVersionWithoutScalarPlaceholders = 21;

absl::Status CheckVersions(const pb::VersionDef& versions) {
  if (versions.producer() < 0)
    return InvalidArgument("the graph's producer version is ",
                           versions.producer(), ", and cannot be negative");
  const bool is_too_new = versions.min_consumer() > kGraphVersion;
  if (!is_too_new &&
      std::ranges::count(versions.bad_consumers(), kGraphVersion) == 0)
    return absl::OkStatus();
  return InvalidArgument(
      "Troupe reads graphs as version ", kGraphVersion,
      ", that of TensorFlow 2.19, but ",
      is_too_new
          ? absl::StrCat("this one's min_consumer is ", versions.min_consumer())
          : "this one has that among its bad_consumers",
      "; export it from TensorFlow 2.19");
}

using NameSet = absl::flat_hash_set<std::string>;

// "a/b/c" also takes "a/b" and "a".
void TakeNameAndScopes(absl::string_view name, NameSet& taken) {
  while (taken.emplace(name).second) name = name.substr(0, name.rfind('/'));
}

NameSet TakenNames(const Graph& graph) {
  NameSet taken;
  for (const auto& node : graph.nodes()) TakeNameAndScopes(node->name, taken);
  return taken;
}

// `name` if it is not taken; or else a numbered form that is not reserved
// either.
std::string Unused(const std::string& name, const NameSet& taken,
                   const NameSet& reserved = {}) {
  std::string candidate = name;
  for (int number = 1; taken.contains(candidate) ||
                       (number > 1 && reserved.contains(candidate));
       ++number)
    candidate = absl::StrCat(name, "_", number);
  return candidate;
}

// Tensors may also lie in a list, or in the attributes of a named function.
int64_t RepeatedBytesIn(const pb::AttrValue& value) {
  int64_t bytes = value.has_tensor() ? RepeatedBytes(value.tensor()) : 0;
  const auto add_function = [&](const pb::NameAttrList& function) {
    for (const auto& [name, inner] : function.attr())
      bytes += RepeatedBytesIn(inner);
  };
  for (const pb::TensorProto& tensor : value.list().tensor())
    bytes += RepeatedBytes(tensor);
  for (const pb::NameAttrList& function : value.list().func())
    add_function(function);
  add_function(value.func());
  return bytes;
}

// Before any is decoded, since each may be within the limit.
absl::Status CheckConstantSizes(const NodeList& nodes) {
  int64_t bytes = 0;
  const auto too_large = [](const std::string& culprit) {
    return ResourceExhausted(culprit,
                             " takes the graph's constants over the limit of 2 "
                             "GiB; use Fill or a variable");
  };
  const auto add = [&](const pb::NodeDef& node) {
    for (const auto& [name, value] : node.attr())
      bytes += RepeatedBytesIn(value);
    if (bytes > kMaxRepeatedBytes)
      return too_large(
          absl::StrCat("node '", node.name(), "' (", node.op(), ")"));
    return absl::OkStatus();
  };
  for (const pb::FunctionDef& function : nodes.def.library().function()) {
    for (const auto& attr : function.signature().attr())
      bytes += RepeatedBytesIn(attr.default_value());
    if (bytes > kMaxRepeatedBytes)
      return too_large("function '" + function.signature().name() + "'");
    for (const pb::NodeDef& node : function.node_def())
      TROUPE_RETURN_IF_ERROR(add(node));
  }
  return nodes.ForEach(add);
}

// Most nodes have the same few attributes as many others, and one copy of those
// is larger than a node.
class CommonAttributes {
 public:
  // Replaces `attrs` by an equal set that it has seen, if there is one.
  void Share(Attributes& attrs) {
    key_.clear();
    for (const auto& [name, value] : attrs.entries()) {
      if (!value.tensors.empty() || !value.functions.empty() ||
          value.size() > kLongestKey)
        return;
      Add(name);
      Add(std::array{static_cast<uint8_t>(value.kind),
                     static_cast<uint8_t>(value.is_list)});
      Add(value.ints);
      Add(value.floats);
      Add(std::array{value.strings.size(), value.shapes.size()});
      for (const std::string& text : value.strings) Add(text);
      for (const PartialShape& shape : value.shapes) {
        Add(std::array{shape.has_rank()});
        Add(shape.dims());
      }
    }
    if (key_.size() > kLongestKey) return;
    if (seen_.size() == kMostSets) seen_.clear();
    attrs = seen_.try_emplace(key_, attrs).first->second;
  }

 private:
  static constexpr size_t kLongestKey = 2048;
  static constexpr size_t kMostSets = 4096;

  template <typename Values>
  void Add(const Values& values) {
    const auto count = static_cast<uint32_t>(values.size());
    key_.append(reinterpret_cast<const char*>(&count), sizeof(count));
    if (count > 0)
      key_.append(reinterpret_cast<const char*>(values.data()),
                  count * sizeof(values[0]));
  }

  std::string key_;
  absl::flat_hash_map<std::string, Attributes> seen_;
};

// A control edge has the index TensorName::kControl.
absl::StatusOr<Output> EdgeFrom(Node* node, int index) {
  if (index == TensorName::kControl) return Output{node, index};
  return OutputOf(node, index);
}

class Importer {
 public:
  enum class Reach { kWholeGraph, kOwnNodes };  // What an input may name.

  // Packed nodes cannot be renamed.
  Importer(const NodeList& nodes, const ImportOptions& options, Reach reach,
           Graph& graph)
      : nodes_(nodes),
        def_(nodes.def),
        options_(options),
        reach_(reach),
        graph_(graph),
        first_id_(graph.size()) {}

  absl::Status AddAll() {
    TROUPE_RETURN_IF_ERROR(CheckVersions(def_.versions()));
    TROUPE_RETURN_IF_ERROR(CheckConstantSizes(nodes_));
    TROUPE_RETURN_IF_ERROR(ResolveOptions());
    if (renames()) TROUPE_RETURN_IF_ERROR(ChooseNames());
    for (const pb::FunctionDef& function : def_.library().function())
      TROUPE_RETURN_IF_ERROR(graph_.functions().Add(function));
    TROUPE_RETURN_IF_ERROR(
        AddCustomGradients(def_.library(), graph_.functions()));
    TROUPE_RETURN_IF_ERROR(
        nodes_.ForEach([&](const pb::NodeDef& node) { return AddNode(node); }));
    int id = first_id_;
    TROUPE_RETURN_IF_ERROR(nodes_.ForEach([&](const pb::NodeDef& node) {
      return Connect(node, *graph_.node(id++));
    }));
    return TopologicalOrder(graph_, first_id_).status();
  }

  absl::StatusOr<ImportResults> Results() {
    ImportResults results;
    for (const std::string& tensor : options_.return_tensors) {
      const absl::StatusOr<Output> output = Resolve(tensor);
      if (!output.ok())
        return Annotate(output.status(),
                        absl::StrCat("cannot return '", tensor, "'"));
      results.return_tensors.push_back(
          TensorName{output->node->name, output->index}.ToString());
    }
    for (const std::string& name : options_.return_nodes) {
      const Node* node = Find(name);
      if (node == nullptr)
        return InvalidArgument("cannot return '", name,
                               "': the GraphDef has no such node");
      results.return_nodes.push_back(node->name);
    }
    for (const auto& [key, replacement] : options_.input_map) {
      const TensorName name = TensorName::Parse(key);
      const Node* node = Find(name.node);
      const bool exists =
          node != nullptr && (node->schema == nullptr ||
                              name.index < std::ssize(node->output_types));
      if (!exists && !mappings_[name.ToString()].used)
        results.missing_unused_inputs.push_back(key);
    }
    return results;
  }

 private:
  struct Mapping {
    Output replacement;
    bool used = false;
  };

  bool renames() const {
    return !options_.prefix.empty() || options_.uniquify_names;
  }

  absl::Status ResolveOptions() {
    for (const auto& [key, value] : options_.input_map) {
      const TensorName from = TensorName::Parse(key);
      const TensorName to = TensorName::Parse(value);
      Node* node = graph_.Find(to.node);
      if (node == nullptr)
        return InvalidArgument("cannot map '", key, "' to '", value,
                               "', which is not in the graph");
      if ((from.index == TensorName::kControl) !=
          (to.index == TensorName::kControl))
        return InvalidArgument("cannot map '", key, "' to '", value,
                               "': only one of them is a control edge");
      TROUPE_ASSIGN_OR_RETURN(mappings_[from.ToString()].replacement,
                              EdgeFrom(node, to.index));
    }
    for (const std::string& name : options_.control_dependencies) {
      if (dependencies_.emplace_back(graph_.Find(name)) == nullptr)
        return InvalidArgument("the control dependency '", name,
                               "' is not in the graph");
    }
    return absl::OkStatus();
  }

  absl::Status ChooseNames() {
    const NameSet taken = TakenNames(graph_);
    if (!options_.prefix.empty()) {
      const std::string scope(absl::StripSuffix(options_.prefix, "/"));
      TROUPE_RETURN_IF_ERROR(Annotate(CheckNodeName(scope), "bad prefix"));
      prefix_ = (options_.uniquify_prefix ? Unused(scope, taken) : scope) + "/";
    }
    if (options_.uniquify_names) {
      NameSet reserved;
      for (const pb::NodeDef& node : def_.node())
        TakeNameAndScopes(prefix_ + node.name(), reserved);
      for (const pb::NodeDef& node : def_.node())
        new_names_[node.name()] =
            Unused(prefix_ + node.name(), taken, reserved);
    }
    for (const auto& node : graph_.nodes()) {
      if (node->role == NodeRole::kEnter)
        taken_frames_.insert(node->attrs.String("frame_name"));
    }
    return absl::OkStatus();
  }

  std::string NewName(absl::string_view name) const {
    const auto found = new_names_.find(name);
    return found != new_names_.end() ? found->second
                                     : absl::StrCat(prefix_, name);
  }

  // Keeps the node's colocation group and its loop apart from those of an
  // earlier import.
  void RenameInAttributes(Node& node) {
    if (std::vector<std::string> groups = node.attrs.Strings("_class");
        !groups.empty()) {
      for (std::string& group : groups) {
        if (absl::string_view name = group; absl::ConsumePrefix(&name, "loc:@"))
          group = "loc:@" + NewName(name);
      }
      node.attrs.Set("_class", AttrValue::Strings(std::move(groups)));
    }
    if (node.role == NodeRole::kEnter) {
      const auto [frame, is_new] =
          new_frames_.try_emplace(node.attrs.String("frame_name"));
      if (is_new) {
        frame->second = Unused(prefix_ + frame->first, taken_frames_);
        taken_frames_.insert(frame->second);
      }
      node.attrs.Set("frame_name", AttrValue::String(frame->second));
    }
  }

  absl::Status AddNode(const pb::NodeDef& def) {
    TROUPE_ASSIGN_OR_RETURN(NodeSpec spec, DecodeNode(def));
    if (def_.versions().producer() <= kLastVersionWithoutScalarPlaceholders &&
        spec.op == "Placeholder" && spec.attrs.Shape("shape").rank() == 0) {
      spec.attrs.Erase("shape");
    }
    if (renames() && !spec.name.empty()) spec.name = NewName(spec.name);
    if (spec.device.empty()) spec.device = options_.default_device;
    if (reach_ == Reach::kOwnNodes && graph_.Find(spec.name) != nullptr &&
        Find(def.name()) == nullptr) {
      return InvalidArgument(
          "the graph already has a node named '", spec.name,
          "'; import under another prefix, or with unique names");
    }
    TROUPE_ASSIGN_OR_RETURN(Node * node,
                            graph_.AddUnconnectedNode(std::move(spec)));
    if (renames()) RenameInAttributes(*node);
    common_attributes_.Share(node->attrs);
    return absl::OkStatus();
  }

  // The node that the GraphDef means by `name`, or null.
  Node* Find(absl::string_view name) const {
    if (options_.uniquify_names && !new_names_.contains(name)) return nullptr;
    Node* node = renames() ? graph_.Find(NewName(name)) : graph_.Find(name);
    return node != nullptr &&
                   (node->id >= first_id_ || reach_ == Reach::kWholeGraph)
               ? node
               : nullptr;
  }

  absl::StatusOr<Output> Resolve(const std::string& input) {
    const TensorName name = TensorName::Parse(input);
    if (!mappings_.empty()) {
      if (const auto found = mappings_.find(name.ToString());
          found != mappings_.end()) {
        found->second.used = true;
        return found->second.replacement;
      }
    }
    Node* source = Find(name.node);
    if (source == nullptr)
      return InvalidArgument("there is no such node as '", name.node, "'");
    return EdgeFrom(source, name.index);
  }

  absl::Status Connect(const pb::NodeDef& def, Node& node) {
    bool follows_import = false;
    for (const std::string& input : def.input()) {
      const absl::StatusOr<Output> edge = Resolve(input);
      if (!edge.ok())
        return Annotate(
            edge.status(),
            absl::StrCat(node.Describe(), " has the input '", input, "'"));
      if (edge->index != TensorName::kControl) {
        node.inputs.push_back(*edge);
      } else if (edge->node->id < first_id_) {
        node.AddControlInput(edge->node);  // Mappings may make two edges one.
      } else {
        node.control_inputs.push_back(edge->node);
      }
      follows_import |=
          edge->node->id >= first_id_ && !IsBackEdge(*edge->node, node);
    }
    // The other nodes inherit the dependencies from these.
    if (!follows_import) {
      for (Node* dependency : dependencies_) node.AddControlInput(dependency);
    }
    return CheckInputs(node);
  }

  const NodeList nodes_;
  const pb::GraphDef& def_;
  const ImportOptions& options_;
  const Reach reach_;
  Graph& graph_;
  const int first_id_;
  absl::flat_hash_map<std::string, Mapping> mappings_;  // By the one spelling.
  std::vector<Node*> dependencies_;
  std::string prefix_;  // With its slash.
  absl::flat_hash_map<std::string, std::string> new_names_;
  absl::flat_hash_map<std::string, std::string> new_frames_;
  NameSet taken_frames_;
  CommonAttributes common_attributes_;
};

}  // namespace

absl::Status ExtendGraph(const pb::GraphDef& def, Graph& graph) {
  return ExtendGraph(NodeList{def}, graph);
}

absl::Status ExtendGraph(const NodeList& nodes, Graph& graph) {
  return GrowOrRollBack(graph, [&] {
    return Importer(nodes, {}, Importer::Reach::kWholeGraph, graph).AddAll();
  });
}

absl::StatusOr<ImportResults> ImportGraphDef(const pb::GraphDef& def,
                                             const ImportOptions& options,
                                             Graph& graph) {
  ImportResults results;
  TROUPE_RETURN_IF_ERROR(GrowOrRollBack(graph, [&]() -> absl::Status {
    Importer importer({def}, options, Importer::Reach::kOwnNodes, graph);
    TROUPE_RETURN_IF_ERROR(importer.AddAll());
    TROUPE_ASSIGN_OR_RETURN(results, importer.Results());
    return absl::OkStatus();
  }));
  return results;
}

absl::Status GrowOrRollBack(Graph& graph,
                            absl::FunctionRef<absl::Status()> grow) {
  const int first_id = graph.size();
  const FunctionLibrary functions = graph.functions();
  absl::Status status = grow();
  if (!status.ok()) {
    RemoveNewNodes(graph, first_id);
    graph.functions() = functions;
  }
  return status;
}

void RemoveNewNodes(Graph& graph, int first_id) {
  std::vector<bool> keep(first_id, true);
  keep.resize(graph.size(), false);
  graph.Retain(keep);
}

std::string UnusedScope(const Graph& graph, const std::string& name) {
  return Unused(name, TakenNames(graph));
}

absl::Status CheckNodeName(absl::string_view name) {
  const auto may_start = [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '.';
  };
  const auto may_follow = [&](char letter) {
    return may_start(letter) || absl::StrContains("_/->", letter);
  };
  if (!name.empty() && may_start(name[0]) &&
      std::all_of(name.begin(), name.end(), may_follow))
    return absl::OkStatus();
  return InvalidArgument("'", name,
                         "' cannot name a node: start with a letter, a digit "
                         "or '.', and go on with those, '_', '-' and '/'");
}

}  // namespace troupe
