// Large images that a program hands over are kept only at the size that a model needs.
#pragma once

#include "api/api.h"
#include "data/picture.h"

namespace flashcaps::api {

// The geometry in which to keep images for a model of this one. For a small model it is still that of a photograph.
data::Geometry geometry_to_keep(const data::Geometry& of_model);
// The same for a new run, whose request need not have its data yet.
data::Geometry geometry_to_keep(const TrainRequest& request);

// `file` is an image file's contents, or a .npy file's of one image with these `axes`. -> [height,width,channels];
// nothing if it is small enough as it is, or cannot be read.
std::optional<at::Tensor> shrunk_image(const io::Bytes& file, const std::string& axes, const data::Geometry& geometry);

}  // namespace flashcaps::api
