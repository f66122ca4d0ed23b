-- uses: lanes ending
-- job, stream entry
close(take(), take(), true)
