#include <utility>

#include "runtime/data/parquet/arrow/codec.h"
#include "runtime/data/parquet/arrow_module.h"

namespace troupe {
namespace {

using arrow_codec::Caught;

class CatchingModule final : public ArrowModule {
 public:
  ArrowFailure ReadFooter(const ByteReader& file, int64_t size,
                          ParquetFooter& footer) const override {
    return Caught([&] { footer = arrow_codec::ReadFooter(file, size); });
  }

  ArrowFailure ListPages(const ByteReader& file, const StoredColumn& column,
                         const StoredChunk& chunk,
                         std::vector<StoredPage>& pages) const override {
    return Caught([&] { pages = arrow_codec::ListPages(file, column, chunk); });
  }

  ArrowFailure OpenChunk(
      const ByteReader& file, const StoredColumn& column,
      const StoredChunk& chunk, const StoredPage& start,
      std::unique_ptr<ChunkDecoder>& decoder) const override {
    return Caught(
        [&] { decoder = arrow_codec::OpenChunk(file, column, chunk, start); });
  }

  ArrowFailure CreateFile(
      const std::vector<EncodedColumn>& columns, ByteWriter file,
      std::unique_ptr<FileEncoder>& encoder) const override {
    return Caught(
        [&] { encoder = arrow_codec::CreateFile(columns, std::move(file)); });
  }
};

}  // namespace

const ArrowModule* TroupeArrowModule(int version) {
  static constexpr CatchingModule kModule;
  return version == kArrowModuleVersion ? &kModule : nullptr;
}

}  // namespace troupe
