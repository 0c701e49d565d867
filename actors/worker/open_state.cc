#include "actors/worker/open_state.h"

#include <string>
#include <utility>

#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/state_kind.h"
#include "runtime/kernels/random/random_source.h"
#include "runtime/kernels/state/lookup_table.h"
#include "runtime/kernels/state/variable.h"
#include "runtime/kernels/table/dense_table.h"

namespace troupe {
namespace {

// It can only be written, so no client reads a worker's files through it. A
// value of no parts takes the copy back.
class LentFile final : public MovableState {
 public:
  LentFile(FileAccess& files, std::string path)
      : files_(files), path_(std::move(path)) {}

  std::vector<Tensor> Capture() override { return {}; }

  absl::Status Install(std::vector<Tensor> parts,
                       Allocator& /*allocator*/) override {
    if (parts.empty()) {
      files_.Unstage(path_);
    } else if (parts[0].dtype() == DType::kUint8 && parts[0].rank() == 1) {
      files_.Stage(path_, std::move(parts[0]));
    } else {
      return InvalidArgument("the copy of ", path_, " is no vector of bytes");
    }
    return absl::OkStatus();
  }

 private:
  FileAccess& files_;
  const std::string path_;
};

absl::StatusOr<std::shared_ptr<MovableState>> OpenDenseTable(
    const Attributes& attrs, ResourceStore& resources) {
  const auto options = DenseTable::Options::Of(attrs);
  TROUPE_RETURN_IF_ERROR(options.Check());
  TROUPE_ASSIGN_OR_RETURN(
      const auto table,
      resources.FindOrCreate<DenseTable>(attrs.String("container"),
                                         attrs.String("shared_name"), options));
  if (const AttrValue* marks = attrs.Find(kHolderInputsAttr);
      marks != nullptr && !marks->tensors.empty()) {
    TROUPE_RETURN_IF_ERROR(table->SetMarks(
        marks->tensors[0],
        marks->tensors.size() > 1 ? marks->tensors[1] : Tensor()));
  }
  return table;
}

}  // namespace

absl::StatusOr<std::shared_ptr<MovableState>> OpenState(
    const pb::NodeDef& holder, ResourceStore& resources, FileAccess& files) {
  TROUPE_ASSIGN_OR_RETURN(const Attributes attrs, DecodeAttrs(holder.attr()));
  const std::string container = attrs.String("container");
  const std::string name = attrs.String("shared_name");
  switch (StateKindOf(holder.op())) {
    case StateKind::kResourceVariable:
      return resources.FindOrCreate<Variable>(container, name,
                                              Variable::Sharing::kCopyOnWrite);
    case StateKind::kReferenceVariable:
      return resources.FindOrCreate<Variable>(
          container, name, Variable::Sharing::kAliased,
          Variable::FirstShape(holder.op(), attrs));
    case StateKind::kStaticTable:
    case StateKind::kMutableTable: {
      if (attrs.Find("max_load_factor") != nullptr)
        return OpenDenseTable(attrs, resources);
      const auto options = LookupTable::Options::Of(holder.op(), attrs);
      TROUPE_RETURN_IF_ERROR(options.Check());
      return resources.FindOrCreate<LookupTable>(container, name, options);
    }
    case StateKind::kRandomStreams:
      return OpenRandomStreams(resources, attrs.String("stream"));
    case StateKind::kConstant:
      return OpenLargeConstant(resources, name);
    case StateKind::kLentFile:
      return std::make_shared<LentFile>(files, name);
    case StateKind::kOther:
      break;
  }
  return Unimplemented("the state of node '", holder.name(), "' (", holder.op(),
                       ") cannot be saved or restored");
}

}  // namespace troupe
