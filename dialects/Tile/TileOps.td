//===- TileOps.td - All ops of the tile dialect ------------*- tablegen -*-===//

#ifndef PKB_TILE_OPS
#define PKB_TILE_OPS

include "Tile/ProgramOps.td"
include "Tile/BlockOps.td"
include "Tile/DataOps.td"
include "Tile/LineOps.td"

#endif // PKB_TILE_OPS
