// TFRecord files as a source, with a string for each row.
#include <algorithm>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/data/records/tfrecord.h"
#include "runtime/data/source/piece_source.h"
#include "runtime/data/source/source_kinds.h"

namespace troupe {
namespace {

class TfRecordShard final : public PieceSource::Shard {
 public:
  TfRecordShard(const std::string& path, DataFile::Stamp stamp,
                const pb::SourceFile& described, PausedReads& paused)
      : records_(path, stamp, described, std::make_unique<TfRecordFormat>(),
                 paused) {}

  absl::Status Read(int64_t begin, absl::Span<Tensor> fields,
                    const StopSignal& stop) const override {
    int64_t row = 0;
    return records_.Read(begin, begin + fields[0].dim(0), stop,
                         [&](const FileRecord& record) {
                           for (Tensor& field : fields)
                             field.data<std::string>()[row].assign(
                                 record.bytes.data(), record.bytes.size());
                           ++row;
                           return absl::OkStatus();
                         });
  }

 private:
  const RecordFile records_;
};

class TfRecordSource final : public PieceSource {
 public:
  using PieceSource::PieceSource;

 private:
  absl::StatusOr<std::unique_ptr<Shard>> OpenShard(
      const std::string& path, DataFile::Stamp stamp,
      const pb::SourceFile& described, PausedReads& paused) const override {
    return std::make_unique<TfRecordShard>(path, stamp, described, paused);
  }
};

}  // namespace

absl::StatusOr<InputData> DescribeTfRecords(const InputRequest& request,
                                            const SourceTools& tools,
                                            DataCatalog& catalog,
                                            pb::Source& source) {
  const std::optional<Shape> row = FitRow({}, request.shape);
  if (!row || request.dtype != DType::kString)
    return InvalidArgument(
        source.file(0).path(), " has a string for each row, but '",
        request.name, "' takes ", request.dtype, " of shape ", request.shape,
        "; have the model parse the records, as export_training's `preprocess` "
        "does");
  const int64_t source_bytes = StoredBytesOf(source);
  TROUPE_RETURN_IF_ERROR(tools.ForEach(source.file_size(), [&](int64_t index) {
    pb::SourceFile& described = *source.mutable_file(static_cast<int>(index));
    return catalog.Complete(described, source_bytes, [&]() -> absl::Status {
      TROUPE_ASSIGN_OR_RETURN(const DataFile file,
                              DataFile::Open(described.path()));
      return Annotate(IndexRecords(file, TfRecordFormat(), 0, 0, source_bytes,
                                   request.stop, described),
                      described.path());
    });
  }));
  InputData data = {.row_shape = *row};
  int64_t bytes = 0;
  for (const pb::SourceFile& file : source.file())
    bytes += file.unpacked_bytes();
  data.field.set_row_bytes(bytes / std::max<int64_t>(RowsOf(source), 1));
  return data;
}

absl::StatusOr<std::unique_ptr<RowSource>> OpenTfRecords(
    const pb::Source& source, const SourceTools& tools) {
  if (!PieceSource::HasPieces(source)) return MalformedSource();
  for (const pb::SourceField& field : source.field()) {
    if (static_cast<DType>(field.dtype()) != DType::kString ||
        NumElements(field.row_shape()) != 1)
      return MalformedSource();
  }
  return std::make_unique<TfRecordSource>(source, tools);
}

}  // namespace troupe
