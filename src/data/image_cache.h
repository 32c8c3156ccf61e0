// Decodes a data set's images once, on all cores, into one file that is then mapped.
#pragma once

#include "data/catalog.h"
#include "data/identity.h"

namespace flashcaps::data {

struct StoredImage {
  uint64_t stamp;        // Its source's.
  uint64_t file_digest;  // Of its file's bytes; 0 if it has none.
  uint64_t offset;       // Of its pixels in the file.
  uint64_t checksum;     // Of those pixels.
  uint32_t height;       // Of those pixels, which may already be fitted to the model.
  uint32_t width;
  ImageFacts facts;
  Fingerprint fingerprint;

  // The file holds no second copy of an array that the cache has already.
  bool stays_in_its_array() const { return height == 0; }
};

struct CachedImages {
  io::Bytes file;
  std::vector<const StoredImage*> of_entry;  // Into `file`; null for an image that cannot be read.
  std::map<size_t, std::string> failures;    // Why not, by entry.
};

// Reads only the images that are new, changed or damaged since the last call for this `data` and geometry.
// Throws at an unreadable image if `strict`, or if its source cannot skip it.
CachedImages cache_images(const Catalog& catalog, const io::Path& data, const Geometry& geometry, bool strict);

// It points into `file`, where the image must be.
Picture stored_picture(const io::Bytes& file, const StoredImage& image);

}  // namespace flashcaps::data
