-- uses: lanes ending
-- relay
forget(take(), streams_of(call('SMEMBERS', root .. 'services')))
