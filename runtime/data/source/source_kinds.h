// The kinds of source, for DescribeInput and RowSource::Open to choose among.
//
// Each has a function that describes it. That completes `source`, whose files
// have their paths, formats, packings and stamps, and gives the input's
// `row_shape` and what is particular to the kind of its `field`.
#ifndef TROUPE_RUNTIME_DATA_SOURCE_SOURCE_KINDS_H_
#define TROUPE_RUNTIME_DATA_SOURCE_SOURCE_KINDS_H_

#include <memory>
#include <vector>

#include "runtime/data/source/input_data.h"
#include "runtime/data/source/row_source.h"

namespace troupe {

absl::StatusOr<InputData> DescribeArrays(const InputRequest& request,
                                         pb::Source& source);
absl::StatusOr<std::unique_ptr<RowSource>> OpenArrays(const pb::Source& source,
                                                      const SourceTools& tools,
                                                      const StopSignal& stop);

absl::StatusOr<InputData> DescribeTables(const InputRequest& request,
                                         const SourceTools& tools,
                                         DataCatalog& catalog,
                                         pb::Source& source);
absl::StatusOr<std::unique_ptr<RowSource>> OpenTables(const pb::Source& source,
                                                      const SourceTools& tools);

absl::StatusOr<InputData> DescribeTfRecords(const InputRequest& request,
                                            const SourceTools& tools,
                                            DataCatalog& catalog,
                                            pb::Source& source);
absl::StatusOr<std::unique_ptr<RowSource>> OpenTfRecords(
    const pb::Source& source, const SourceTools& tools);

absl::StatusOr<InputData> DescribeImages(const InputRequest& request,
                                         const SourceTools& tools,
                                         pb::Source& source);
absl::StatusOr<std::unique_ptr<RowSource>> OpenImages(const pb::Source& source,
                                                      const SourceTools& tools);

std::vector<absl::string_view> PicturesOf(const pb::ImageFolder& folder);

absl::Status MalformedSource();

// Of all the source's files, as they are on disk.
int64_t StoredBytesOf(const pb::Source& source);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_DATA_SOURCE_SOURCE_KINDS_H_
