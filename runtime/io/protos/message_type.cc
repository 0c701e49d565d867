#include "runtime/io/protos/message_type.h"

#include <google/protobuf/descriptor.pb.h>

#include <climits>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "proto/example.pb.h"
#include "proto/tensor.pb.h"
#include "runtime/core/status.h"
#include "runtime/io/protos/error_collectors.h"

namespace troupe {
namespace {

namespace gp = google::protobuf;

class FirstPoolError final : public DescriptorErrors {
 public:
  void OnError(absl::string_view element, absl::string_view message) override {
    status.Update(InvalidArgument("the descriptors are invalid at ", element,
                                  ": ", message));
  }

  absl::Status status;
};

// Troupe's own files write TensorFlow's maps as lists of entries.
void MakeEntriesMaps(gp::DescriptorProto& message) {
  for (gp::DescriptorProto& nested : *message.mutable_nested_type())
    MakeEntriesMaps(nested);
  if (!absl::EndsWith(message.name(), "Entry")) return;
  message.mutable_options()->set_map_entry(true);
  message.mutable_field(0)->set_type(gp::FieldDescriptorProto::TYPE_STRING);
}

// The message of Troupe's own that has the same fields as TensorFlow's `name`,
// or null.
const gp::Descriptor* LocalStandIn(absl::string_view name) {
  if (!absl::ConsumePrefix(&name, "tensorflow.")) return nullptr;
  for (const gp::Descriptor* own :
       {pb::Example::descriptor(), pb::Example::Features::descriptor(),
        pb::Example::Feature::descriptor(),
        pb::Example::BytesList::descriptor(),
        pb::Example::FloatList::descriptor(),
        pb::Example::Int64List::descriptor(), pb::SequenceExample::descriptor(),
        pb::SequenceExample::FeatureLists::descriptor(),
        pb::SequenceExample::FeatureList::descriptor(),
        pb::TensorProto::descriptor(), pb::TensorShapeProto::descriptor()}) {
    if (name == own->name()) return own;
    // The entries of maps, and a shape's dimensions.
    if (own->nested_type_count() == 1 &&
        name == absl::StrCat(own->name(), ".", own->nested_type(0)->name()))
      return own->nested_type(0);
  }
  return nullptr;
}

absl::StatusOr<MessageType> BuildType(const gp::FileDescriptorSet& set,
                                      const std::string& name) {
  const auto pool = std::make_shared<gp::DescriptorPool>();
  FirstPoolError errors;
  for (const gp::FileDescriptorProto& file : set.file()) {
    if (pool->BuildFileCollectingErrors(file, &errors) == nullptr)
      return errors.status.ok() ? InvalidArgument("the descriptors are invalid")
                                : errors.status;
  }
  const gp::Descriptor* descriptor = pool->FindMessageTypeByName(name);
  if (descriptor == nullptr)
    return InvalidArgument("the descriptors have no message '", name, "'");
  return MessageType{pool, descriptor};
}

}  // namespace

absl::StatusOr<MessageType> MessageType::Find(const std::string& name,
                                              const std::string& source,
                                              const FileAccess& files) {
  gp::FileDescriptorSet set;
  if (source.empty() || source == "local://") {
    const gp::Descriptor* own = LocalStandIn(name);
    if (own == nullptr) {
      return Unimplemented(
          "descriptor_source local:// does not have the message '", name,
          "'; save the model with its descriptors after bytes://");
    }
    own->file()->CopyTo(set.add_file());
    for (gp::DescriptorProto& message :
         *set.mutable_file(0)->mutable_message_type())
      MakeEntriesMaps(message);
    return BuildType(set, std::string(own->full_name()));
  }
  absl::string_view bytes = source;
  Tensor file;
  if (!absl::ConsumePrefix(&bytes, "bytes://")) {
    TROUPE_ASSIGN_OR_RETURN(file, files.Read(source));
    bytes = {file.raw(), file.bytes()};
  }
  if (bytes.size() > INT_MAX ||
      !set.ParsePartialFromArray(bytes.data(),
                                 static_cast<int>(bytes.size())) ||
      !set.IsInitialized()) {
    return InvalidArgument(
        file.has_value() ? source : "descriptor_source",
        " does not hold a FileDescriptorSet; write one with protoc "
        "--include_imports --descriptor_set_out");
  }
  return BuildType(set, name);
}

}  // namespace troupe
