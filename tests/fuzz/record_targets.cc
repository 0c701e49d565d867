// The targets for the ops that parse strings. Each runs the recorded cases of
// its ops on feeds whose bytes are changed.

#include <algorithm>
#include <vector>

#include "proto/example.pb.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/target_support.h"
#include "tests/support/recorded_cases.h"
#include "troupe/session.h"

namespace troupe {
namespace {

// The feed that has the longest string, or null.
Tensor* RecordsAmong(NamedTensors& feeds) {
  Tensor* records = nullptr;
  size_t longest = 0;
  for (auto& [name, feed] : feeds) {
    if (feed.dtype() != DType::kString) continue;
    for (const std::string& text : feed.flat<std::string>()) {
      if (text.size() > longest) records = &feed;
      longest = std::max(longest, text.size());
    }
  }
  return records;
}

// Those that TensorFlow ran without an error.
std::vector<pb::RecordedCases::Case> CasesOfOps(const std::string& family,
                                                const std::string& op_start) {
  std::vector<pb::RecordedCases::Case> cases;
  const pb::RecordedCases recorded = ReadRecordedCases(family).value();
  for (const pb::RecordedCases::Case& one : recorded.cases()) {
    NamedTensors feeds = FeedsOf(one.step(0));
    const auto parses = [&](const pb::NodeDef& node) {
      return node.op().starts_with(op_start);
    };
    if (one.step(0).error_code() == 0 && RecordsAmong(feeds) != nullptr &&
        std::ranges::any_of(one.graph().node(), parses))
      cases.push_back(one);
  }
  return cases;
}

void MutateDescriptors(Choices& choices, pb::GraphDef& graph) {
  for (pb::NodeDef& node : *graph.mutable_node()) {
    if (!node.attr().contains("descriptor_source")) continue;
    std::string set = FileBytes("tests/fixtures/ops/descriptors.bin");
    MutateBytes(choices, set);
    (*node.mutable_attr())["descriptor_source"].set_s("bytes://" + set);
  }
}

// Most changes to bytes only break the syntax, and these two keep it.
template <typename Message>
void MutateFields(Choices& choices, std::string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) return;
  MutateProto(choices, message);
  bytes = message.SerializeAsString();
}

void AddJsonItem(Choices& choices, std::string& json) {
  const size_t list = json.find('[', choices.Below(std::ssize(json) + 1));
  if (list == std::string::npos) return;
  json.insert(list + 1, choices.Among<const char*>(
                            {"0,", "-1,", "1e999,", "0.5,",
                             "9223372036854775808,", R"("1234",)",
                             R"("\ud800",)", "null,", "true,", "[],", "{},"}));
}

FuzzTarget ParserTarget(std::vector<pb::RecordedCases::Case> cases,
                        void (*mutate)(Choices&, std::string&) = MutateBytes) {
  const Cluster cluster =
      Cluster::Connect({.threads = 1, .memory_limit = 4 << 20}).value();
  return [cluster, mutate,
          cases = std::move(cases)](Choices& choices) -> absl::Status {
    pb::RecordedCases::Case one = choices.From(cases);
    if (choices.OneIn(8)) MutateDescriptors(choices, *one.mutable_graph());
    NamedTensors feeds = FeedsOf(one.step(0));
    const absl::Span<std::string> records =
        RecordsAmong(feeds)->flat<std::string>();
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      (choices.OneIn(3) ? MutateBytes : mutate)(choices, choices.From(records));
    TROUPE_ASSIGN_OR_RETURN(
        const auto session,
        Session::Create(one.graph().SerializeAsString(), {.on = cluster}));
    std::vector<Tensor> results;
    TROUPE_RETURN_IF_ERROR(
        session->Run(feeds, FetchesOf(one.step(0)), {}, &results));
    for (const Tensor& result : results)
      TROUPE_RETURN_IF_ERROR(CheckTensor(result));
    return absl::OkStatus();
  };
}

}  // namespace

FuzzTarget SequenceExampleTarget(const std::string& /*folder*/) {
  std::vector<pb::RecordedCases::Case> cases =
      CasesOfOps("ops/records", "ParseSequence");
  for (auto& one : CasesOfOps("ops/records", "ParseSingleSequence"))
    cases.push_back(std::move(one));
  return ParserTarget(std::move(cases), MutateFields<pb::SequenceExample>);
}

FuzzTarget JsonExampleTarget(const std::string& /*folder*/) {
  return ParserTarget(CasesOfOps("ops/records", "DecodeJSONExample"),
                      AddJsonItem);
}

FuzzTarget ProtoTarget(const std::string& /*folder*/) {
  return ParserTarget(CasesOfOps("ops/records", "DecodeProto"));
}

FuzzTarget TensorTarget(const std::string& /*folder*/) {
  return ParserTarget(CasesOfOps("ops/records", "ParseTensor"),
                      MutateFields<pb::TensorProto>);
}

FuzzTarget SparseTarget(const std::string& /*folder*/) {
  return ParserTarget(CasesOfOps("ops/sparse", "DeserializeManySparse"),
                      MutateFields<pb::TensorProto>);
}

FuzzTarget CompressedTarget(const std::string& /*folder*/) {
  return ParserTarget(CasesOfOps("ops/records", "DecodeCompressed"));
}

}  // namespace troupe
