-- uses: lanes
-- service
open_stream(take())
