// Ops that read and write protobuf messages of any type, serialized tensors,
// Example records in JSON, and compressed strings.
#include <memory>
#include <string>
#include <vector>

#include "runtime/core/variant.h"
#include "runtime/io/protos/inflate.h"
#include "runtime/io/protos/message_codec.h"
#include "runtime/io/protos/tensor_bytes.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/records/record_kernels.h"
#include "runtime/kernels/text/map_strings.h"

namespace troupe {
namespace {

// Null if the setup has failed. `types` is the attribute with the fields'
// types.
std::unique_ptr<MessageCodec> CodecOfNode(KernelSetup& setup,
                                          const char* types) {
  auto codec = MessageCodec::For(
      {setup.attrs.String("message_type"),
       setup.attrs.String("descriptor_source"),
       setup.attrs.Strings("field_names"), setup.attrs.Types(types)},
      *setup.environment.files);
  setup.Fail(codec.status());
  return codec.ok() ? *std::move(codec) : nullptr;
}

class DecodeProtoKernel final : public Kernel {
 public:
  explicit DecodeProtoKernel(KernelSetup& setup)
      : codec_(CodecOfNode(setup, "output_types")) {
    const std::string format = setup.attrs.String("message_format");
    if (format == "text") {
      form_ = MessageForm::kText;
    } else if (format != "binary") {
      setup.Fail(InvalidArgument("message_format '", format,
                                 "' is neither binary nor text"));
    } else if (setup.attrs.Bool("sanitize")) {
      form_ = MessageForm::kUncheckedBinary;
    }
  }

  absl::Status Compute(KernelContext& context) override {
    // The messages are read twice, and must not change between.
    Tensor messages = context.input(0);
    if (messages.IsAliased()) {
      TROUPE_ASSIGN_OR_RETURN(messages,
                              context.device().allocator().Copy(messages));
    }
    TROUPE_ASSIGN_OR_RETURN(
        FieldTensors fields,
        codec_->Decode(messages, form_, context.device().allocator()));
    context.SetOutput(0, std::move(fields.sizes));
    for (int i = 1; i < context.num_outputs(); ++i)
      context.SetOutput(i, std::move(fields.values[i - 1]));
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<MessageCodec> codec_;
  MessageForm form_ = MessageForm::kBinary;
};

class EncodeProtoKernel final : public Kernel {
 public:
  explicit EncodeProtoKernel(KernelSetup& setup)
      : codec_(CodecOfNode(setup, "Tinput_types")) {}

  absl::Status Compute(KernelContext& context) override {
    FieldTensors fields = {context.input(0)};
    for (int i = 1; i < context.num_inputs(); ++i)
      fields.values.push_back(context.input(i));
    TROUPE_ASSIGN_OR_RETURN(
        context.output(0),
        codec_->Encode(fields, context.device().allocator()));
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<MessageCodec> codec_;
};

class DecodeJsonExampleKernel final : public Kernel {
 public:
  explicit DecodeJsonExampleKernel(KernelSetup& setup) {
    auto reader = JsonExampleReader::Create();
    setup.Fail(reader.status());
    if (reader.ok()) reader_ = *std::move(reader);
  }

  absl::Status Compute(KernelContext& context) override {
    return MapStrings<std::string>(
        context, [&](const std::string& json, std::string& example) {
          absl::StatusOr<std::string> read = reader_->Read(json);
          if (!read.ok()) {
            return Annotate(
                read.status(),
                absl::StrCat("record ",
                             &json - context.input(0).data<std::string>()));
          }
          example = *std::move(read);
          return absl::OkStatus();
        });
  }

 private:
  std::unique_ptr<JsonExampleReader> reader_;
};

class TensorBytesKernel final : public Kernel {
 public:
  TensorBytesKernel(KernelSetup& setup, bool parses) : parses_(parses) {
    const DType dtype = parses ? setup.output_types[0] : setup.input_types[0];
    if (CanOwnObjects(dtype) || ElementSize(dtype) == 0)
      setup.Fail(UnsupportedType(dtype));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    if (!parses_) {
      TROUPE_ASSIGN_OR_RETURN(Tensor * bytes, context.AllocateOutput(0, {}));
      return SerializeTensor(input, StringForm::kList, *bytes, 0);
    }
    TROUPE_RETURN_IF_ERROR(ExpectRank(input, 0, "serialized"));
    TROUPE_ASSIGN_OR_RETURN(
        context.output(0),
        ParseTensor(input.scalar<std::string>(), context.output_type(0),
                    context.device().allocator()));
    return absl::OkStatus();
  }

 private:
  const bool parses_;
};

class DecodeCompressedKernel final : public Kernel {
 public:
  explicit DecodeCompressedKernel(KernelSetup& setup)
      : type_(setup.attrs.String("compression_type")) {
    if (!type_.empty() && type_ != "ZLIB" && type_ != "GZIP") {
      setup.Fail(InvalidArgument("compression_type '", type_,
                                 "' is not '', ZLIB or GZIP"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    if (type_.empty()) {
      context.ForwardInput(0, 0);
      return absl::OkStatus();
    }
    return MapStrings<std::string>(context, [&](const std::string& bytes,
                                                std::string& result) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      TROUPE_ASSIGN_OR_RETURN(
          result,
          Inflate(bytes, type_ == "GZIP" ? Deflated::kGzip : Deflated::kZlib,
                  RoomForString(context.output(0))));
      return absl::OkStatus();
    });
  }

 private:
  const std::string type_;
};

}  // namespace

void AddMessageKernels(KernelRegistry& kernels) {
  kernels.Add("DecodeCompressed", KernelOf<DecodeCompressedKernel>());
  kernels.Add("DecodeJSONExample", KernelOf<DecodeJsonExampleKernel>());
  kernels.Add("DecodeProtoV2", KernelOf<DecodeProtoKernel>());
  kernels.Add("EncodeProto", KernelOf<EncodeProtoKernel>());
  kernels.Add("ParseTensor", KernelOf<TensorBytesKernel>(true));
  kernels.Add("SerializeTensor", KernelOf<TensorBytesKernel>(false));
}

}  // namespace troupe
