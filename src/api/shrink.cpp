#include "api/shrink.h"

#include "api/train.h"
#include "data/image_axes.h"
#include "data/source.h"
#include "io/npy.h"
#include "store/run_folder.h"

namespace flashcaps::api {

data::Geometry geometry_to_keep(const data::Geometry& of_model) {
  constexpr int64_t kSide = 2 * data::kLargestKeptSide;
  return of_model.size.height == 1 || of_model.longer_side() > data::kLargestKeptSide
             ? of_model
             : data::Geometry{{kSide, kSide}, of_model.resize};
}

data::Geometry geometry_to_keep(const TrainRequest& request) {
  const config::Asked asked(request.settings, store::settings_in(config_of(request)));
  return geometry_to_keep(train::reading_for(asked, train::named_weights(asked)).geometry);
}

std::optional<at::Tensor> shrunk_image(const io::Bytes& file, const std::string& axes, const data::Geometry& geometry) {
  data::Picture picture;
  try {
    const data::ReadOptions reading{config::parse_layout_hints({{"axes", axes}})};
    if (geometry.size.height == 1 || data::names_signals(reading)) return std::nullopt;
    picture = data::to_picture(file.view.starts_with("\x93NUMPY")
                                   ? data::image_of(data::as_one_image(io::parse_npy(file, ""), "", reading))
                                   : io::decode_image(file, "", geometry.longer_side()),
                               "");
  } catch (const Error&) {
    return std::nullopt;  // Whoever reads it then names it, and says why.
  }
  const auto height = static_cast<double>(picture.pixels.size(0));
  const auto width = static_cast<double>(picture.pixels.size(1));
  // To crop or to pad, it keeps its proportions and all of its area.
  const double scale =
      std::max(static_cast<double>(geometry.size.height) / height, static_cast<double>(geometry.size.width) / width);
  if (scale >= 1 || height == 1 || data::would_squeeze({picture.facts.height, picture.facts.width}, geometry.size))
    return std::nullopt;
  const ImageSize covering{std::llround(scale * height), std::llround(scale * width)};
  return data::Geometry{geometry.resize == "stretch" ? geometry.size : covering, "stretch"}.fit(picture.pixels);
}

}  // namespace flashcaps::api
