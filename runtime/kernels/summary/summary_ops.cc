// Summaries for TensorBoard. TensorFlow 1's ops give one as a string, for the
// client to write. TensorFlow 2's take a writer and a step before the same
// inputs, and append it to that writer's file.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/core/mutex.h"
#include "runtime/device/file_access.h"
#include "runtime/device/string_memory.h"
#include "runtime/graph/plan_attrs.h"
#include "runtime/io/event_file.h"
#include "runtime/io/image/image.h"
#include "runtime/io/protos/summaries.h"
#include "runtime/kernels/audio/wav.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/state/handle.h"
#include "runtime/kernels/summary/summary_kernels.h"

namespace troupe {
namespace {

// A file of events, once it has been opened. All replicas of a step have the
// same values, so only the first one's writer writes them.
class SummaryWriter final : public Resource {
 public:
  static constexpr char kKind[] = "summary writer";

  SummaryWriter(std::string name, bool is_silent)
      : Resource(std::move(name)), is_silent_(is_silent) {}

  // Does nothing if it is open.
  absl::Status Open(const std::string& folder, const std::string& suffix) {
    const LockGuard hold(mutex_);
    if (is_silent_ || file_ != nullptr) return absl::OkStatus();
    TROUPE_ASSIGN_OR_RETURN(
        file_, EventWriter::Create(folder, FileSystem::Local(), suffix));
    return absl::OkStatus();
  }

  absl::Status Use(absl::FunctionRef<absl::Status(EventWriter&)> use) {
    const LockGuard hold(mutex_);
    if (is_silent_) return absl::OkStatus();
    if (file_ != nullptr) return use(*file_);
    return NotFound("the summary writer '", name(),
                    "' is not open; run its CreateSummaryFileWriter first");
  }

  void Clear() override {
    const LockGuard hold(mutex_);
    file_.reset();
  }

 private:
  const bool is_silent_;
  Mutex mutex_;
  std::unique_ptr<EventWriter> file_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<std::string> ReadText(const Tensor& tensor,
                                     absl::string_view what) {
  TROUPE_RETURN_IF_ERROR(ExpectRank(tensor, 0, what));
  return tensor.scalar<std::string>();
}

absl::Status UseWriter(const KernelContext& context,
                       absl::FunctionRef<absl::Status(EventWriter&)> use) {
  TROUPE_ASSIGN_OR_RETURN(SummaryWriter * writer,
                          Follow<SummaryWriter>(context.input(0)));
  return writer->Use(use);
}

// What a summary is made from, without any writer and step.
struct SummaryInputs {
  const Tensor& operator[](int index) const {
    return context.input(first + index);
  }
  int size() const { return context.num_inputs() - first; }

  // The tag of one of several pictures or sounds.
  absl::StatusOr<std::string> TagOf(absl::string_view kind, int64_t index,
                                    int64_t most) const {
    TROUPE_ASSIGN_OR_RETURN(const std::string tag, ReadText((*this)[0], "tag"));
    return absl::StrCat(tag, "/", kind,
                        most > 1 ? absl::StrCat("/", index) : "");
  }

  const KernelContext& context;
  const Attributes& attrs;
  const std::string& node_name;
  int first;
};

using Summarizer = absl::StatusOr<std::string> (*)(const SummaryInputs&);

absl::StatusOr<std::string> OfScalars(const SummaryInputs& inputs) {
  const Tensor& tags = inputs[0];
  if (tags.rank() > 0 || inputs[1].size() != 1)
    TROUPE_RETURN_IF_ERROR(ExpectShape(inputs[1], tags.shape(), "values"));
  TROUPE_ASSIGN_OR_RETURN(const Tensor values,
                          Converted(inputs.context, inputs[1], DType::kFloat));
  std::string summary;
  for (int64_t i = 0; i < tags.size(); ++i)
    summary +=
        SummaryOfScalar(tags.data<std::string>()[i], values.data<float>()[i]);
  return summary;
}

absl::StatusOr<std::string> OfHistogram(const SummaryInputs& inputs) {
  TROUPE_ASSIGN_OR_RETURN(const std::string tag, ReadText(inputs[0], "tag"));
  TROUPE_ASSIGN_OR_RETURN(const Tensor values,
                          Converted(inputs.context, inputs[1], DType::kDouble));
  return SummaryOfHistogram(tag, values.flat<double>());
}

// Stretches an image's values to bytes, with zero in the middle if any is
// negative. A pixel that is not finite gets `bad_color`.
absl::StatusOr<Tensor> StretchToBytes(const KernelContext& context,
                                      const Tensor& image,
                                      const Tensor& bad_color) {
  if (image.dtype() == DType::kUint8) return image;
  if (!IsFloating(image.dtype())) return UnsupportedType(image.dtype());
  const int64_t channels = image.shape().back();
  if (!bad_color.has_value() || bad_color.dtype() != DType::kUint8 ||
      bad_color.size() < channels)
    return InvalidArgument("bad_color must have ", channels, " bytes");
  TROUPE_ASSIGN_OR_RETURN(const Tensor wide,
                          Converted(context, image, DType::kFloat));
  TROUPE_ASSIGN_OR_RETURN(Tensor bytes,
                          context.Allocate(DType::kUint8, image.shape()));
  const float* values = wide.data<float>();
  const auto is_good = [&](int64_t index) {
    const float* pixel = values + index / channels * channels;
    return std::all_of(pixel, pixel + channels,
                       [](float value) { return std::isfinite(value); });
  };
  float largest = 0;
  bool is_signed = false;
  for (int64_t i = 0; i < wide.size(); ++i) {
    if (!is_good(i)) continue;
    largest = std::max(largest, std::abs(values[i]));
    is_signed |= values[i] < 0;
  }
  const float range = is_signed ? 127 : 255;
  const float scale = largest < 1e-6F ? 0 : range / largest;
  const float middle = is_signed ? 128 : 0;
  for (int64_t i = 0; i < wide.size(); ++i)
    bytes.data<uint8_t>()[i] =
        is_good(i) ? static_cast<uint8_t>(values[i] * scale + middle)
                   : bad_color.data<uint8_t>()[i % channels];
  return bytes;
}

absl::StatusOr<std::string> OfImages(const SummaryInputs& inputs) {
  const Tensor& images = inputs[1];
  TROUPE_RETURN_IF_ERROR(ExpectRank(images, 4, "the images"));
  const Shape shape(images.shape().begin() + 1, images.shape().end());
  if ((shape[2] != 1 && shape[2] != 3 && shape[2] != 4) ||
      NumElements(shape) == 0)
    return InvalidArgument(
        "the images must have pixels of 1, 3 or 4 channels, but have shape ",
        images.shape());
  const Tensor bad_color =
      inputs.size() > 2 ? inputs[2] : inputs.attrs.TensorValue("bad_color");
  const int64_t most = inputs.attrs.Int("max_images");
  std::string summary;
  for (int64_t i = 0; i < std::min(most, images.dim(0)); ++i) {
    TROUPE_ASSIGN_OR_RETURN(const std::string tag,
                            inputs.TagOf("image", i, most));
    TROUPE_ASSIGN_OR_RETURN(Tensor image,
                            images.Rows(i, i + 1).Reshaped(shape));
    TROUPE_ASSIGN_OR_RETURN(image,
                            StretchToBytes(inputs.context, image, bad_color));
    TROUPE_ASSIGN_OR_RETURN(
        std::string png,
        EncodePng(image, -1, kMaxStringBytes - std::ssize(summary)));
    summary += SummaryOfImage(tag, shape, std::move(png));
  }
  return summary;
}

absl::StatusOr<std::string> OfSounds(const SummaryInputs& inputs) {
  const Tensor& sounds = inputs[1];
  if (sounds.rank() != 2)
    TROUPE_RETURN_IF_ERROR(ExpectRank(sounds, 3, "the sounds"));
  float rate = inputs.attrs.Float("sample_rate");
  if (inputs.size() > 2) {
    TROUPE_RETURN_IF_ERROR(ExpectRank(inputs[2], 0, "sample_rate"));
    rate = inputs[2].scalar<float>();
  }
  if (!(rate > 0 && rate < 0x1p32F))
    return InvalidArgument("a sound cannot have the sample rate ", rate);
  const int64_t channels = sounds.rank() == 3 ? sounds.dim(2) : 1;
  const int64_t most = inputs.attrs.Int("max_outputs");
  std::string summary;
  for (int64_t i = 0; i < std::min(most, sounds.dim(0)); ++i) {
    TROUPE_RETURN_IF_ERROR(inputs.context.stop().Check());
    TROUPE_ASSIGN_OR_RETURN(const std::string tag,
                            inputs.TagOf("audio", i, most));
    const Tensor sound = sounds.Rows(i, i + 1);
    TROUPE_ASSIGN_OR_RETURN(std::string wav,
                            EncodeWav(sound.flat<float>(), channels,
                                      std::max<int64_t>(std::llrint(rate), 1),
                                      kMaxStringBytes - std::ssize(summary)));
    summary +=
        SummaryOfSound(tag, rate, sounds.dim(1), channels, std::move(wav));
  }
  return summary;
}

absl::StatusOr<std::string> OfNodeTensor(const SummaryInputs& inputs) {
  return SummaryOfTensor({.node_name = inputs.node_name}, inputs[0]);
}

// For a writer the tensor comes before its tag, and empty metadata is left out.
absl::StatusOr<std::string> OfTaggedTensor(const SummaryInputs& inputs) {
  const bool is_written = inputs.first > 0;
  TensorLabels labels;
  TROUPE_ASSIGN_OR_RETURN(labels.tag,
                          ReadText(inputs[is_written ? 1 : 0], "tag"));
  TROUPE_ASSIGN_OR_RETURN(std::string metadata,
                          ReadText(inputs[2], "the metadata"));
  if (!is_written || !metadata.empty()) labels.metadata = std::move(metadata);
  return SummaryOfTensor(labels, inputs[is_written ? 0 : 1]);
}

absl::StatusOr<std::string> OfSummaries(const SummaryInputs& inputs) {
  std::vector<absl::string_view> summaries;
  for (int i = 0; i < inputs.size(); ++i) {
    for (const std::string& summary : inputs[i].flat<std::string>())
      summaries.emplace_back(summary);
  }
  return MergeSummaries(summaries);
}

// The writer checks these.
absl::StatusOr<std::string> OfRawSummaries(const SummaryInputs& inputs) {
  std::string summary;
  for (const std::string& part : inputs[0].flat<std::string>()) summary += part;
  return summary;
}

class SummaryKernel final : public Kernel {
 public:
  SummaryKernel(KernelSetup& setup, Summarizer summarize)
      : attrs_(setup.attrs), name_(setup.name), summarize_(summarize) {}

  absl::Status Compute(KernelContext& context) override {
    if (context.num_outputs() > 0) {
      TROUPE_ASSIGN_OR_RETURN(const std::string summary,
                              summarize_({context, attrs_, name_, 0}));
      TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, {}));
      return SetString(*output, 0, {summary});
    }
    TROUPE_ASSIGN_OR_RETURN(const int64_t step,
                            ReadInt(context.input(1), "step"));
    return UseWriter(context, [&](EventWriter& file) {
      TROUPE_ASSIGN_OR_RETURN(const std::string summary,
                              summarize_({context, attrs_, name_, 2}));
      return file.WriteSummary(step, summary);
    });
  }

 private:
  const Attributes attrs_;
  const std::string name_;
  const Summarizer summarize_;
};

class WriterHandle final : public Kernel {
 public:
  explicit WriterHandle(KernelSetup& setup)
      : name_(setup.name), is_silent_(setup.attrs.Int(kReplicaAttr) > 0) {
    if (setup.attrs.String("shared_name") != kAnonymousName)
      handle_ = SharedHandle<SummaryWriter>(setup, is_silent_);
  }

  absl::Status Compute(KernelContext& context) override {
    if (!handle_.has_value())
      return context.SetScalarOutput<ResourcePtr>(
          0, std::make_shared<SummaryWriter>(name_, is_silent_));
    context.SetOutput(0, handle_);
    return absl::OkStatus();
  }

 private:
  const std::string name_;
  const bool is_silent_;
  Tensor handle_;  // No value if each call makes a new writer.
};

// Each event is written at once, which meets any `max_queue` and
// `flush_millis`.
class OpenWriter final : public Kernel {
 public:
  explicit OpenWriter(KernelSetup& setup) : files_(setup.environment.files) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(SummaryWriter * writer,
                            Follow<SummaryWriter>(context.input(0)));
    TROUPE_ASSIGN_OR_RETURN(std::string folder,
                            ReadText(context.input(1), "logdir"));
    TROUPE_ASSIGN_OR_RETURN(const std::string suffix,
                            ReadText(context.input(4), "filename_suffix"));
    if (suffix.find_first_of("/\0", 0, 2) != std::string::npos)
      return InvalidArgument("filename_suffix must be a part of a file's name");
    TROUPE_ASSIGN_OR_RETURN(folder, files_->Resolve(folder));
    return writer->Open(folder, suffix);
  }

 private:
  const FileAccess* const files_;
};

absl::Status FlushWriter(KernelContext& context) {
  return UseWriter(context, [](EventWriter& file) { return file.Sync(); });
}

absl::Status CloseWriter(KernelContext& context) {
  absl::Status status = FlushWriter(context);
  if (const auto writer = Follow<SummaryWriter>(context.input(0)); writer.ok())
    (*writer)->Clear();
  return status;
}

absl::Status WriteGraph(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const int64_t step,
                          ReadInt(context.input(1), "step"));
  TROUPE_ASSIGN_OR_RETURN(const std::string graph,
                          ReadText(context.input(2), "the graph"));
  return UseWriter(
      context, [&](EventWriter& file) { return file.WriteGraph(step, graph); });
}

absl::Status ImportEvent(KernelContext& context) {
  TROUPE_ASSIGN_OR_RETURN(const std::string event,
                          ReadText(context.input(1), "event"));
  return UseWriter(context,
                   [&](EventWriter& file) { return file.WriteEvent(event); });
}

}  // namespace

void AddSummaryKernels(KernelRegistry& kernels) {
  const auto add = [&](std::initializer_list<const char*> ops,
                       Summarizer summarize) {
    for (const char* op : ops)
      kernels.Add(op, KernelOf<SummaryKernel>(summarize));
  };
  add({"AudioSummary", "AudioSummaryV2", "WriteAudioSummary"}, OfSounds);
  add({"HistogramSummary", "WriteHistogramSummary"}, OfHistogram);
  add({"ImageSummary", "WriteImageSummary"}, OfImages);
  add({"MergeSummary"}, OfSummaries);
  add({"ScalarSummary", "WriteScalarSummary"}, OfScalars);
  add({"TensorSummary"}, OfNodeTensor);
  add({"TensorSummaryV2", "WriteSummary"}, OfTaggedTensor);
  add({"WriteRawProtoSummary"}, OfRawSummaries);
  kernels.Add("CloseSummaryWriter", CloseWriter);
  kernels.Add("CreateSummaryFileWriter", KernelOf<OpenWriter>());
  kernels.Add("FlushSummaryWriter", FlushWriter);
  kernels.Add("ImportEvent", ImportEvent);
  kernels.Add("SummaryWriter", KernelOf<WriterHandle>());
  kernels.Add("WriteGraphSummary", WriteGraph);
}

}  // namespace troupe
