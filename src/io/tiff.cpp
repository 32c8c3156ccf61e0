#include "io/tiff.h"

#include <tiffio.h>

namespace flashcaps::io {

TiffFacts read_tiff_facts(const Path& path) {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  const TIFFErrorHandlerExtR stay_silent = [](TIFF*, void*, const char*, const char*, va_list) { return 1; };
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), stay_silent, nullptr);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), stay_silent, nullptr);
  const std::unique_ptr<TIFF, void (*)(TIFF*)> file(TIFFOpenExt(path.c_str(), "rO", options.get()), TIFFClose);
  if (!file) return {};
  const auto page_size = [&] {
    std::pair<uint32_t, uint32_t> size;
    TIFFGetField(file.get(), TIFFTAG_IMAGELENGTH, &size.first);
    TIFFGetField(file.get(), TIFFTAG_IMAGEWIDTH, &size.second);
    return size;
  };
  uint16_t bits = 0;
  uint16_t extra_bands = 0;
  uint16_t* meanings = nullptr;
  TIFFGetField(file.get(), TIFFTAG_BITSPERSAMPLE, &bits);
  TIFFGetField(file.get(), TIFFTAG_EXTRASAMPLES, &extra_bands, &meanings);
  const bool has_opacity = extra_bands == 1 && meanings[0] != EXTRASAMPLE_UNSPECIFIED;
  const auto first_size = page_size();
  return {bits, has_opacity, TIFFReadDirectory(file.get()) != 0 && page_size() == first_size};
}

}  // namespace flashcaps::io
